#include "src/cuda/timeline.h"

#include <atomic>
#include <bit>

#include "src/cuda/runtime.h"

namespace jagged::cuda {
namespace {

std::atomic<int64_t> next_id = 1;

// Contexts may come and go for ever. Forgetting one costs only a needless wait.
constexpr size_t kMaxTimelinesRemembered = 256;

}  // namespace

bool Mark::is_reached() const {
  const BesideCaptures beside;
  const cudaError_t status = cudaEventQuery(event);
  ignore(status);
  return status == cudaSuccess;
}

Timeline::SpareEvents::~SpareEvents() {
  for (cudaEvent_t event : events) ignore(cudaEventDestroy(event));
}

Timeline::Timeline(cudaStream_t stream) : stream_(stream), id_(next_id++) {}

std::shared_ptr<Mark> Timeline::reserve() {
  std::shared_ptr<Mark> mark(new Mark{.timeline = id_}, [spare = spare_](const Mark* done) {
    const std::unique_ptr<const Mark> owned(done);
    if (done->event == nullptr) return;
    const std::lock_guard lock(spare->mutex);
    spare->events.push_back(done->event);
  });
  const std::lock_guard lock(spare_->mutex);
  if (spare_->events.empty()) {
    // Room for every event, so that giving one back allocates nothing.
    spare_->events.reserve(std::bit_ceil(++spare_->created));
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    spare_->events.push_back(event);
  }
  mark->event = spare_->events.back();
  spare_->events.pop_back();
  return mark;
}

cudaError_t Timeline::record(Mark& mark) {
  mark.tick = ++ticks_;
  mark.sources = upstream_;
  mark.sources.push_back({faults_, mark.tick});
  return cudaEventRecord(mark.event, stream_);
}

void Timeline::wait_for(const Mark& mark) {
  if (mark.timeline == id_) return;
  if (waited_.size() > kMaxTimelinesRemembered) waited_.clear();
  int64_t& waited = waited_[mark.timeline];
  if (mark.tick <= waited) return;
  check(cudaStreamWaitEvent(stream_, mark.event, 0), "wait for another stream");
  for (const FaultSource& source : mark.sources) {
    if (source.box != faults_) add_source(upstream_, source);
  }
  waited = mark.tick;
}

std::optional<kernels::FaultRecord> Timeline::take_fault() {
  std::optional<kernels::FaultRecord> first = faults_->take();
  // One upstream came earlier, and may be the cause of this stream's own.
  for (const FaultSource& source : upstream_) {
    if (const auto found = source.box->take_up_to(source.tick)) first = found;
  }
  upstream_.clear();
  return first;
}

}  // namespace jagged::cuda
