#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/check.h"
#include "kernels/cuda/platform.h"
#include "kernels/interface/arithmetic.h"
#include "kernels/interface/resources.h"

// Grids that loop over their work, so that no size of it meets a limit of CUDA's.
namespace jagged::kernels::cuda {

inline constexpr int kLanes = 32;
// In a block of every kernel that has no reason for another number.
inline constexpr int kLoopThreads = 128;

JAGGED_DEVICE int lane_index() { return thread_index() & (kLanes - 1); }
JAGGED_DEVICE int warp_index() { return thread_index() >> 5; }
JAGGED_DEVICE int64_t loop_thread() {
  return int64_t{block_index()} * kLoopThreads + thread_index();
}
JAGGED_DEVICE int64_t loop_threads() { return int64_t{block_count()} * kLoopThreads; }

// Launches up to `threads` threads, or as many as keep the GPU full.
template <class Parameter>
void launch_loop(void (*kernel)(Parameter), int64_t threads, const Gpu& gpu,
                 const Parameter& parameter) {
  constexpr int64_t kBlocksPerMultiprocessor = 24;
  const int64_t blocks = std::clamp<int64_t>(ceil_div(threads, kLoopThreads), 1,
                                             kBlocksPerMultiprocessor * gpu.multiprocessors);
  check(launch_kernel(kernel, {static_cast<int>(blocks), kLoopThreads}, gpu.stream, parameter),
        "launch a kernel");
}

// A loop over `blocks` blocks' worth of work, with shared memory.
template <class Parameter>
void launch_blocks(void (*kernel)(Parameter), int64_t blocks, int threads, int shared_bytes,
                   const Gpu& gpu, const Parameter& parameter) {
  constexpr int64_t kBlocksPerMultiprocessor = 32;
  blocks = std::clamp<int64_t>(blocks, 1, kBlocksPerMultiprocessor * gpu.multiprocessors);
  check(launch_kernel(kernel, {static_cast<int>(blocks), threads, shared_bytes}, gpu.stream,
                      parameter),
        "launch a kernel");
}

}  // namespace jagged::kernels::cuda
