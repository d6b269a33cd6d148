#pragma once

#include <map>
#include <mutex>

#include "kernels/cuda/grid.h"

namespace jagged::kernels::cuda {

// How many of a kernel's blocks the GPU runs at once. The first call lets it have its shared
// memory.
template <class Parameter>
int64_t resident_blocks(void (*kernel)(Parameter), int threads, int shared_bytes, const Gpu& gpu) {
  struct Known {
    std::mutex mutex;
    std::map<std::pair<uintptr_t, int>, int> blocks;
  };
  // Never destroyed, since a static destructor may still run an operation.
  static auto* const known = new Known;
  const std::lock_guard lock(known->mutex);
  int& blocks = known->blocks[{reinterpret_cast<uintptr_t>(kernel), gpu.index}];
  if (blocks == 0) {
    check(prepare_kernel(kernel, threads, shared_bytes, &blocks), "load the attention kernel");
  }
  return int64_t{blocks} * gpu.multiprocessors;
}

}  // namespace jagged::kernels::cuda
