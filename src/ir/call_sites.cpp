#include "src/ir/call_sites.h"

#include <fmt/format.h>
#include <unwind.h>

#include <mutex>
#include <string_view>

#ifdef JAGGED_BACKTRACE_HEADER
#include JAGGED_BACKTRACE_HEADER
#endif

namespace jagged::tracing {
namespace {

// The library's own calls are never this deep.
constexpr size_t kMaxFrames = 32;

#ifdef JAGGED_BACKTRACE_HEADER

void ignore_failure(void* /*data*/, const char* /*message*/, int /*number*/) {}

// By its mangled name: anything in the namespace, and any lambda in that. The models count as
// users of the library, so that their traces show their own lines.
bool is_library_function(std::string_view name) {
  const size_t scope = name.find_first_not_of("_ZNK");
  return scope != std::string_view::npos && name.substr(scope).starts_with("6jagged") &&
         !name.substr(scope).starts_with("6jagged6models");
}

// Of the innermost inlined call that is not in one of the library's or the compiler's headers.
int take_line(void* line, uintptr_t /*address*/, const char* file, int number,
              const char* /*function*/) {
  const std::string_view path = file != nullptr ? file : "";
  const auto has = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  if (path.empty() || has("include/jagged/") || has("include/c++/")) return 0;
  *static_cast<std::string*>(line) = fmt::format("{}:{}", path.substr(path.rfind('/') + 1), number);
  return 1;
}

// Such as "encoder.cpp:41". Empty in the library's own code, and where no line is known.
std::string users_line(uintptr_t address) {
  static std::mutex mutex;
  static backtrace_state* const state = backtrace_create_state(nullptr, 0, ignore_failure, nullptr);
  const std::lock_guard lock(mutex);
  bool is_ours = false;
  const auto check_name = [](void* ours, uintptr_t, const char* name, uintptr_t, uintptr_t) {
    *static_cast<bool*>(ours) = name != nullptr && is_library_function(name);
  };
  backtrace_syminfo(state, address, check_name, ignore_failure, &is_ours);
  std::string line;
  if (!is_ours) backtrace_pcinfo(state, address, take_line, ignore_failure, &line);
  return line;
}

#else

std::string users_line(uintptr_t /*address*/) { return {}; }

#endif

}  // namespace

CallSite CallSite::here(const void* outermost_frame) {
  struct Walk {
    uintptr_t end;
    std::vector<uintptr_t> addresses = {};
  } walk{reinterpret_cast<uintptr_t>(outermost_frame)};
  walk.addresses.reserve(kMaxFrames);
  const auto step = [](_Unwind_Context* frame, void* data) {
    auto& [end, addresses] = *static_cast<Walk*>(data);
    if (_Unwind_GetCFA(frame) > end || addresses.size() == kMaxFrames) return _URC_END_OF_STACK;
    addresses.push_back(_Unwind_GetIP(frame));
    return _URC_NO_REASON;
  };
  _Unwind_Backtrace(step, &walk);
  return {std::move(walk.addresses)};
}

std::string CallSite::source() const {
  for (const uintptr_t address : return_addresses) {
    // The call is the instruction before.
    if (std::string line = users_line(address - 1); !line.empty()) return line;
  }
  return known;
}

std::string at(const CallSite& site) {
  const std::string source = site.source();
  return source.empty() ? "" : " (" + source + ")";
}

}  // namespace jagged::tracing
