#include "devices.h"

#include <bit>
#include <charconv>
#include <string_view>

namespace jagged::python {

Device DeviceLike::operator*() const {
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
    if (error == std::errc() && stop == end && index >= 0) return Device::cuda(index);
  }
  throw InvalidArgument("device must be 'cpu', 'cuda' or like 'cuda:1', not '" + name + "'");
}

CudaStream stream_from(uintptr_t handle) {
  return handle == 1 ? nullptr : std::bit_cast<CudaStream>(handle);
}

uintptr_t handle_of(CudaStream stream) { return std::bit_cast<uintptr_t>(stream); }

}  // namespace jagged::python
