#pragma once

#include <initializer_list>

#include "kernels/cuda/grid.h"
#include "kernels/interface/attention/page_table.h"
#include "kernels/interface/fault.h"
#include "kernels/interface/strided.h"

// How kernels report bad data, and keep it from taking them out of bounds.
namespace jagged::kernels::cuda {

// Only the first fault since the host last looked is kept.
JAGGED_DEVICE void report(const FaultLog& log, const Fault& fault) {
  int* state = &log.record->state;
  if (atomic_compare_and_swap(state, FaultRecord::kEmpty, FaultRecord::kTaken) !=
      FaultRecord::kEmpty)
    return;
  log.record->fault = fault;
  log.record->operation = log.operation;
  log.record->tick = log.tick;
  publish_to_host(state, FaultRecord::kWritten);
}

// For a fault that very many threads may find, since each report crosses the bus to the host. All
// lanes call it, with or without a fault.
JAGGED_DEVICE void report_for_warp(const FaultLog& log, const Fault& fault) {
  if (!any_lane(static_cast<bool>(fault))) return;
  int first = fault ? lane_index() : kLanes;
  for (int mask = 1; mask < kLanes; mask *= 2) first = std::min(first, shuffle_xor(first, mask));
  if (first == lane_index()) report(log, fault);
}

// The comparisons of offsets with capacities that the host could not make. Offsets never decrease,
// so the last one decides.
class CapacityGuard {
 public:
  CapacityGuard() = default;
  explicit CapacityGuard(const FaultLog& log) : log_(log) {}

  void add(const Lengths& lengths, std::initializer_list<const Tokens*> operands) {
    batch_size_ = lengths.count;
    for (const Tokens* x : operands) {
      if (x->unchecked_capacity) add_limit(x->starts, *x->unchecked_capacity);
    }
    if (!lengths.on_host) add_limit(lengths.packed_offsets, lengths.token_bound);
  }

  // After the lengths of its batch.
  void add(const PageTable& table) {
    if (table.unchecked_capacity) add_limit(table.starts, *table.unchecked_capacity);
  }

  bool is_needed() const { return count_ > 0; }

  // The same for every thread. If it is false, the kernel must touch no token.
  JAGGED_DEVICE bool passes() const {
    JAGGED_NO_UNROLL
    for (int i = 0; i < count_; ++i) {
      const int64_t last = *limits_[i].last_offset;
      if (last <= limits_[i].capacity) continue;
      if (block_index() == 0 && thread_index() == 0) {
        report(log_, {last == kInvalidOffset ? Problem::invalid_ragged : Problem::past_capacity,
                      {limits_[i].batch_size, last, limits_[i].capacity}});
      }
      return false;
    }
    return true;
  }

 private:
  struct Limit {
    const int64_t* last_offset;
    int64_t capacity;
    int64_t batch_size;
  };

  void add_limit(const int64_t* offsets, int64_t capacity) {
    limits_[count_++] = {offsets + batch_size_, capacity, batch_size_};
  }

  FaultLog log_;
  // Of the batch that was added last.
  int64_t batch_size_ = 0;
  int count_ = 0;
  std::array<Limit, 7> limits_ = {};
};

}  // namespace jagged::kernels::cuda
