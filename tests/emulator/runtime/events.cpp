#include <chrono>
#include <memory>

#include "tests/emulator/runtime/call.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/streams.h"

using namespace jagged::emulator;

using EventClock = std::chrono::steady_clock;

struct CUevent_st {
  int device;
  // When the stream reached it, or null if it is not timed. Queued work may outlive the event.
  std::shared_ptr<EventClock::time_point> time;
  Position position = {};
  // The capture that it was last recorded in, or zero.
  unsigned long long capture_id = 0;
};

namespace {

cudaError_t check_host_may_ask(cudaEvent_t event) {
  if (!handles<CUevent_st>().contains(event)) return cudaErrorInvalidResourceHandle;
  if (event->capture_id == 0) return check_unsafe_call();
  if (Capture* capture = capture_with_id(event->capture_id)) capture->invalidated = true;
  return cudaErrorCapturedEvent;
}

}  // namespace

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return fallible_call([&] {
    const bool is_timed = (flags & cudaEventDisableTiming) == 0;
    *event = handles<CUevent_st>().add(
        {current_device(), is_timed ? std::make_shared<EventClock::time_point>() : nullptr});
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return reliable_call([&] { return handles<CUevent_st>().destroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return fallible_call([&] {
    stream = find_stream(stream);
    if (stream == nullptr || !handles<CUevent_st>().contains(event) ||
        event->device != stream->device) {
      return cudaErrorInvalidResourceHandle;
    }
    // Even on an idle stream, the event is not complete until something waits for it.
    const auto reach = [time = event->time] {
      if (time) *time = EventClock::now();
    };
    if (const cudaError_t error = enqueue(stream, reach)) return error;
    const Capture* capture = capture_of(stream);
    event->position = capture != nullptr ? Position{} : stream->end;
    event->capture_id = capture != nullptr ? capture->id : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return fallible_call([&] {
    if (const cudaError_t error = check_host_may_ask(event)) return error;
    return has_reached(event->position) ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return fallible_call([&] {
    if (const cudaError_t error = check_host_may_ask(event)) return error;
    run_until(event->position);
    return take_fault();
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return fallible_call([&] {
    for (cudaEvent_t event : {start, end}) {
      if (const cudaError_t error = check_host_may_ask(event)) return error;
      if (!event->time) return cudaErrorInvalidResourceHandle;
      if (!has_reached(event->position)) return cudaErrorNotReady;
    }
    *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return fallible_call([&] {
    stream = find_stream(stream);
    if (stream == nullptr || !handles<CUevent_st>().contains(event)) {
      return cudaErrorInvalidResourceHandle;
    }
    if (flags != cudaEventWaitDefault) return cudaErrorNotSupported;
    if (Capture* capture = capture_of(stream)) {
      if (event->capture_id == capture->id) return cudaSuccess;
      capture->invalidated = true;
      return cudaErrorStreamCaptureIsolation;
    }
    if (event->capture_id != 0) {
      // On a GPU this would draw the stream into a capture that is under way.
      const bool forks = capture_with_id(event->capture_id) != nullptr;
      return forks ? cudaErrorNotSupported : cudaErrorCapturedEvent;
    }
    return enqueue(stream, [position = event->position] { run_until(position); });
  });
}
