#include "src/trace/call_sites.h"

#include <unwind.h>

#include "src/trace/source_lines.h"

namespace jagged::tracing {
namespace {

// The library's own calls are never this deep.
constexpr size_t kMostFrames = 32;

}  // namespace

CallSite CallSite::here(const void* outermost_frame) {
  struct Walk {
    uintptr_t end;
    std::vector<uintptr_t> addresses = {};
  } walk{reinterpret_cast<uintptr_t>(outermost_frame)};
  walk.addresses.reserve(kMostFrames);
  const auto step = [](_Unwind_Context* frame, void* data) {
    auto& [end, addresses] = *static_cast<Walk*>(data);
    if (_Unwind_GetCFA(frame) > end || addresses.size() == kMostFrames) return _URC_END_OF_STACK;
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
