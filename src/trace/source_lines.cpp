#include "src/trace/source_lines.h"

#ifdef JAGGED_BACKTRACE_HEADER

#include <fmt/format.h>

#include <mutex>
#include <string_view>

#include JAGGED_BACKTRACE_HEADER

namespace jagged::tracing {
namespace {

void ignore_failure(void* /*data*/, const char* /*message*/, int /*number*/) {}

// By its mangled name: anything in the namespace, and any lambda in that.
bool is_library_function(std::string_view name) {
  const size_t scope = name.find_first_not_of("_ZNK");
  return scope != std::string_view::npos && name.substr(scope).starts_with("6jagged");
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

}  // namespace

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

}  // namespace jagged::tracing

#else

std::string jagged::tracing::users_line(uintptr_t /*address*/) { return {}; }

#endif
