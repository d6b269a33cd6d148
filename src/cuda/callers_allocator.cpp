#include "src/cuda/callers_allocator.h"

#include <bit>

#include "src/cuda/runtime.h"

namespace jagged::cuda {

void* CallersAllocator::allocate(size_t bytes) {
  {
    // Room for every block, so that keeping one allocates nothing.
    const std::lock_guard lock(mutex_);
    kept_.reserve(std::bit_ceil(kept_.size() + live_ + 1));
  }
  void* data = inner_->allocate(bytes);
  const std::lock_guard lock(mutex_);
  if (data != nullptr) ++live_;
  return data;
}

void CallersAllocator::deallocate(void* data, size_t bytes) noexcept {
  {
    const std::lock_guard lock(mutex_);
    --live_;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = is_open_ ? cudaStreamIsCapturing(stream_, &status) : cudaSuccess;
    ignore(error);
    // The default stream is out of use while a blocking one is captured.
    if (status != cudaStreamCaptureStatusNone || error == cudaErrorStreamCaptureImplicit) {
      return kept_.push_back({data, bytes});
    }
  }
  // This thread may be capturing another stream.
  const BesideCaptures beside;
  inner_->deallocate(data, bytes);
}

void CallersAllocator::flush() {
  std::unique_lock lock(mutex_);
  while (!kept_.empty()) {
    const auto [data, bytes] = kept_.back();
    kept_.pop_back();
    lock.unlock();
    inner_->deallocate(data, bytes);
    lock.lock();
  }
}

void CallersAllocator::close() {
  {
    const std::lock_guard lock(mutex_);
    is_open_ = false;
  }
  flush();
}

}  // namespace jagged::cuda
