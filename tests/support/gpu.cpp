#include "tests/support/gpu.h"

#ifdef JAGGED_WITH_CUDA
#include "src/cuda/runtime.h"
#endif

namespace jagged::test {

std::optional<std::string> why_no_gpu() {
  try {
    Device::cuda();
    return std::nullopt;
  } catch (const DeviceError& error) {
    return error.what();
  }
}

#ifdef JAGGED_WITH_CUDA

std::shared_ptr<CUstream_st> make_stream(Device device, bool is_blocking) {
  const cuda::DeviceScope scope(device.index());
  cudaStream_t stream = nullptr;
  const unsigned flags = is_blocking ? cudaStreamDefault : cudaStreamNonBlocking;
  cuda::check(cudaStreamCreateWithFlags(&stream, flags), "create a stream");
  return {stream, cudaStreamDestroy};
}

std::shared_ptr<Allocator> exact_gpu_allocator() { return cuda::device_allocator(0); }

#else

std::shared_ptr<CUstream_st> make_stream(Device /*device*/, bool /*is_blocking*/) {
  throw DeviceError(*why_no_gpu());
}

std::shared_ptr<Allocator> exact_gpu_allocator() { throw DeviceError(*why_no_gpu()); }

#endif

}  // namespace jagged::test
