#include "tests/emulator/runtime/streams.h"

#include <utility>
#include <vector>

#include "tests/emulator/runtime/call.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/graphs.h"

namespace jagged::emulator {
namespace {

struct NullStreams {
  NullStreams() {
    for (int device = 0; device < kDevices; ++device)
      streams[device] = {device, make_queue(device)};
  }
  CUstream_st streams[kDevices];
  // The blocking streams' work that each has yet to wait for.
  std::vector<Position> awaited[kDevices];
};

// What the stream's next work comes after, without being told to.
std::vector<Position> take_implicit_dependencies(cudaStream_t stream) {
  NullStreams& null = global<NullStreams>();
  if (stream->is_blocking) return {null.streams[stream->device].end};
  if (is_null_stream(stream)) return std::exchange(null.awaited[stream->device], {});
  return {};
}

}  // namespace

cudaStream_t find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) {
    return &global<NullStreams>().streams[current_device()];
  }
  return handles<CUstream_st>().contains(handle) ? handle : nullptr;
}

bool is_null_stream(cudaStream_t stream) {
  return stream == &global<NullStreams>().streams[stream->device];
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (const Capture* capture = capture_of(stream)) {
    if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    capture->graph->nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  if (const cudaError_t error = check_no_implicit_capture(stream)) return error;
  append(stream->end, [earlier = take_implicit_dependencies(stream), work = std::move(work)] {
    for (const Position& position : earlier) run_until(position);
    work();
  });
  if (stream->is_blocking) global<NullStreams>().awaited[stream->device].push_back(stream->end);
  return cudaSuccess;
}

cudaError_t synchronize(cudaStream_t stream) {
  if (const cudaError_t error = check_not_capturing(stream)) return error;
  if (const cudaError_t error = check_unsafe_call()) return error;
  if (const cudaError_t error = enqueue(stream, [] {})) return error;
  run_until(stream->end);
  return take_fault();
}

}  // namespace jagged::emulator

using namespace jagged::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return fallible_call([&] {
    *pStream = handles<CUstream_st>().add(
        {current_device(), make_queue(current_device()), flags != cudaStreamNonBlocking});
    return cudaSuccess;
  });
}

// The stream's work stays pending.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return reliable_call([&] {
    discard_capture(stream);
    return handles<CUstream_st>().destroy(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return fallible_call([&] {
    stream = find_stream(stream);
    return stream != nullptr ? synchronize(stream) : cudaErrorInvalidResourceHandle;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return fallible_call([&] {
    if (const cudaError_t error = check_device_not_capturing(current_device())) return error;
    drain_device(current_device());
    return take_fault();
  });
}
