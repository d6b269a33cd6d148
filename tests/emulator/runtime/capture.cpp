#include "tests/emulator/runtime/capture.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/emulator/runtime/call.h"
#include "tests/emulator/runtime/graphs.h"
#include "tests/emulator/runtime/streams.h"

namespace jagged::emulator {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
unsigned long long last_capture_id = 0;

std::vector<Capture>& captures() { return global<std::vector<Capture>>(); }

template <class Field>
Capture* find_capture(Field Capture::*field, Field value) {
  const auto found = std::find_if(captures().begin(), captures().end(),
                                  [&](const Capture& capture) { return capture.*field == value; });
  return found != captures().end() ? &*found : nullptr;
}

template <class Predicate>
cudaError_t invalidate_if(Predicate forbids) {
  cudaError_t status = cudaSuccess;
  for (Capture& capture : captures()) {
    if (!forbids(capture)) continue;
    capture.invalidated = true;
    status = cudaErrorStreamCaptureUnsupported;
  }
  return status;
}

bool would_wait_for(cudaStream_t stream, const Capture& capture) {
  return is_null_stream(stream) && capture.stream->is_blocking &&
         capture.stream->device == stream->device;
}

cudaError_t get_capture_info(cudaStream_t stream, cudaStreamCaptureStatus* status,
                             unsigned long long* id, cudaGraph_t* graph) {
  stream = find_stream(stream);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  for (const Capture& other : captures()) {
    // Asking does not invalidate the capture.
    if (would_wait_for(stream, other)) return cudaErrorStreamCaptureImplicit;
  }
  const Capture* capture = capture_of(stream);
  if (capture == nullptr) {
    *status = cudaStreamCaptureStatusNone;
  } else if (capture->invalidated) {
    *status = cudaStreamCaptureStatusInvalidated;
  } else {
    *status = cudaStreamCaptureStatusActive;
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture->graph;
  }
  return cudaSuccess;
}

}  // namespace

Capture* capture_of(cudaStream_t stream) { return find_capture(&Capture::stream, stream); }
Capture* capture_with_id(unsigned long long id) { return find_capture(&Capture::id, id); }

void discard_capture(cudaStream_t stream) {
  if (const Capture* capture = capture_of(stream)) handles<CUgraph_st>().destroy(capture->graph);
  std::erase_if(captures(), [&](const Capture& capture) { return capture.stream == stream; });
}

cudaError_t check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return invalidate_if([](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != cudaStreamCaptureModeRelaxed;
    }
    return capture.mode == cudaStreamCaptureModeGlobal &&
           thread_mode == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t check_not_capturing(cudaStream_t stream) {
  return invalidate_if([&](const Capture& capture) { return capture.stream == stream; });
}

cudaError_t check_device_not_capturing(int device) {
  return invalidate_if([&](const Capture& capture) { return capture.stream->device == device; });
}

cudaError_t check_no_implicit_capture(cudaStream_t stream) {
  const auto forbids = [&](const Capture& capture) { return would_wait_for(stream, capture); };
  return invalidate_if(forbids) == cudaSuccess ? cudaSuccess : cudaErrorStreamCaptureImplicit;
}

}  // namespace jagged::emulator

using namespace jagged::emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return fallible_call([&] {
    if (find_stream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
    if (stream == nullptr || stream == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
    if (capture_of(stream) != nullptr) return cudaErrorIllegalState;
    cudaGraph_t graph = handles<CUgraph_st>().add({});
    captures().push_back({++last_capture_id, stream, graph, mode, std::this_thread::get_id()});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return reliable_call([&] {
    *pGraph = nullptr;
    Capture* capture = capture_of(stream);
    if (capture == nullptr) return cudaErrorIllegalState;
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id()) {
      return cudaErrorStreamCaptureWrongThread;
    }
    if (!capture->invalidated) *pGraph = std::exchange(capture->graph, nullptr);
    discard_capture(stream);
    return *pGraph != nullptr ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return fallible_call([&] { return get_capture_info(stream, pCaptureStatus, nullptr, nullptr); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out, cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edgeData_out*/,
#endif
                                     size_t* numDependencies_out) {
  return fallible_call([&] {
    if (dependencies_out != nullptr || numDependencies_out != nullptr) return cudaErrorNotSupported;
    return get_capture_info(stream, captureStatus_out, id_out, graph_out);
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return reliable_call([&] {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
  });
}
