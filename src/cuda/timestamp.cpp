#include "src/cuda/timestamp.h"

#include "src/cuda/runtime.h"

namespace jagged::cuda {
namespace {

class TimedEvent final : public Timestamp {
 public:
  TimedEvent() { check(cudaEventCreateWithFlags(&event_, cudaEventDefault), "create an event"); }
  TimedEvent(const TimedEvent&) = delete;
  TimedEvent& operator=(const TimedEvent&) = delete;
  ~TimedEvent() override { ignore(cudaEventDestroy(event_)); }

  void record(cudaStream_t stream) { check(cudaEventRecord(event_, stream), "record an event"); }

  double microseconds_since(const Timestamp& earlier) const override {
    const BesideCaptures beside;
    cudaEvent_t start = static_cast<const TimedEvent&>(earlier).event_;
    for (cudaEvent_t event : {start, event_}) check(cudaEventSynchronize(event), "reach an event");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, event_), "time an operation");
    return 1e3 * milliseconds;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace

std::unique_ptr<Timestamp> record_timestamp(cudaStream_t stream) {
  auto event = std::make_unique<TimedEvent>();
  event->record(stream);
  return event;
}

}  // namespace jagged::cuda
