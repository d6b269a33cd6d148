#pragma once

#include <iosfwd>

// What cudaStream_t points to, so that no CUDA header is needed here.
struct CUstream_st;

namespace jagged {
#pragma GCC visibility push(default)

// A cudaStream_t. Null is the default stream.
using CudaStream = CUstream_st*;

// Where a tensor's memory lies: by default, on the CPU.
class Device {
 public:
  Device() = default;
  static Device cpu() { return {}; }
  // Throws DeviceError, with the reason, if this build or this machine has no such GPU.
  static Device cuda(int index = 0);

  bool is_cuda() const { return index_ >= 0; }
  // CUDA's number for the GPU; -1 for the CPU.
  int index() const { return index_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  int index_ = -1;
};

// 0 where the library was built without CUDA, or there is no driver.
int cuda_device_count();

// Prints cpu or cuda:0.
std::ostream& operator<<(std::ostream& stream, Device device);

#pragma GCC visibility pop
}  // namespace jagged
