#pragma once

#include <jagged/jagged.h>

#include <atomic>
#include <memory>
#include <new>

#include "tests/support/gpu.h"

namespace jagged::test {

// Counts its blocks, and refuses once it has no grants left.
struct LimitedAllocator : Allocator {
  explicit LimitedAllocator(Device device = {})
      : gpu(device.is_cuda() ? exact_gpu_allocator() : nullptr) {}

  void* allocate(size_t bytes) override {
    if (grants_left-- <= 0) return nullptr;
    void* data = gpu ? gpu->allocate(bytes) : ::operator new(bytes, std::align_val_t(kAlignment));
    ++live;
    return data;
  }
  void deallocate(void* data, size_t bytes) noexcept override {
    --live;
    gpu ? gpu->deallocate(data, bytes) : ::operator delete(data, std::align_val_t(kAlignment));
  }

  const std::shared_ptr<Allocator> gpu;
  std::atomic<int> grants_left = 1'000'000;
  std::atomic<int> live = 0;
};

}  // namespace jagged::test
