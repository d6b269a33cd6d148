#include "src/cuda/fault_box.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "src/cuda/runtime.h"

namespace jagged::cuda {
namespace {

// Bounds a context that reads from ever new ones and never synchronises.
constexpr size_t kMaxSources = 256;

}  // namespace

FaultBox::FaultBox()
    : memory_(pinned_memory().allocate_storage(sizeof(kernels::FaultRecord))),
      record_(new (memory_.data) kernels::FaultRecord) {}

std::optional<kernels::FaultRecord> FaultBox::empty_record(int64_t tick) {
  // The stream's later kernels may be running.
  const std::atomic_ref state(record_->state);
  if (state.load() != kernels::FaultRecord::kWritten || record_->tick > tick) return std::nullopt;
  const kernels::FaultRecord found = *record_;
  state.store(kernels::FaultRecord::kEmpty);
  return found;
}

std::optional<kernels::FaultRecord> FaultBox::take() {
  const std::lock_guard lock(mutex_);
  const auto newer = empty_record(INT64_MAX);
  return seen_elsewhere_ ? std::exchange(seen_elsewhere_, std::nullopt) : newer;
}

std::optional<kernels::FaultRecord> FaultBox::take_up_to(int64_t tick) {
  const std::lock_guard lock(mutex_);
  const auto found = empty_record(tick);
  if (!seen_elsewhere_) seen_elsewhere_ = found;
  return found;
}

void add_source(FaultSources& sources, const FaultSource& source) {
  const auto known = std::ranges::find(sources, source.box, &FaultSource::box);
  if (known != sources.end()) {
    known->tick = std::max(known->tick, source.tick);
    return;
  }
  if (sources.size() == kMaxSources) sources.erase(sources.begin());
  sources.push_back(source);
}

}  // namespace jagged::cuda
