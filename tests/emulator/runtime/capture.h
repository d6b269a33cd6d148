#pragma once

#include <cuda_runtime_api.h>

#include <thread>

namespace jagged::emulator {

// The recording of one stream's work into a graph.
struct Capture {
  unsigned long long id;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated = false;
};

// Null if no such capture is under way.
Capture* capture_of(cudaStream_t stream);
Capture* capture_with_id(unsigned long long id);

// Ends the stream's capture, if it has one, and destroys the graph.
void discard_capture(cudaStream_t stream);

// Each gives an error if some capture forbids the call, and then invalidates that capture. What
// CUDA calls potentially unsafe depends on the modes of the thread and of the captures.
cudaError_t check_unsafe_call();
cudaError_t check_not_capturing(cudaStream_t stream);
cudaError_t check_device_not_capturing(int device);
// The null stream would wait for a blocking stream, so it may not be used while one is captured.
cudaError_t check_no_implicit_capture(cudaStream_t stream);

}  // namespace jagged::emulator
