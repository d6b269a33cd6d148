#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/runtime/queue.h"

struct CUstream_st {
  int device;
  jagged::emulator::Position end;
  // Whether its work and the null stream's wait for each other.
  bool is_blocking = false;
};

namespace jagged::emulator {

// Resolves the null stream to the current device's. Null for a handle that is not a stream.
cudaStream_t find_stream(cudaStream_t handle);

bool is_null_stream(cudaStream_t stream);

// Adds `work` to the stream, or to the graph that it is capturing.
cudaError_t enqueue(cudaStream_t stream, Work work);

// The same for work that, like a kernel, sees the current device's memory and no other.
cudaError_t enqueue_on_current_device(cudaStream_t stream, Work work);

// Runs all of the stream's work, unless a capture forbids that.
cudaError_t synchronize(cudaStream_t stream);

}  // namespace jagged::emulator
