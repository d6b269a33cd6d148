// For a small k, a warp streams one column of a chunk past a sorted list in shared memory.

#include "kernels/cuda/reductions/fold.h"
#include "kernels/cuda/reductions/topk.h"

namespace jagged::kernels::cuda {
namespace {

// An insertion takes k / 32 steps.
class WarpList {
 public:
  JAGGED_DEVICE explicit WarpList(int64_t k)
      : k_(static_cast<int>(k)), first_(shared_memory() + warp_index() * k_ * kEntryBytes) {
    sync_warp();
    for (int i = lane_index(); i < k_; i += kLanes) store_shared(address(i), Ranked{});
    sync_warp();
  }

  JAGGED_DEVICE Ranked operator[](int i) const { return load_shared<Ranked>(address(i)); }

  // Offers candidate(i) for each i of `span`.
  template <class Candidate>
  JAGGED_DEVICE void offer(Span span, const Candidate& candidate) {
    for (int64_t first = span.begin; first < span.end; first += kLanes) {
      const Ranked own =
          first + lane_index() < span.end ? candidate(first + lane_index()) : Ranked{};
      if (!any_lane(own.precedes(last_))) continue;
      uint32_t hopeful = own.precedes(last_) ? 1U << lane_index() : 0;
      for (int distance = 1; distance < kLanes; distance *= 2) {
        hopeful |= shuffle_xor(hopeful, distance);
      }
      for (int lane = 0; hopeful != 0; ++lane, hopeful >>= 1) {
        if ((hopeful & 1) != 0) insert(from_lane(own, lane));
      }
    }
  }

 private:
  JAGGED_DEVICE SharedAddress address(int i) const { return first_ + i * kEntryBytes; }

  // From the back, so that an entry is read before it is replaced.
  JAGGED_DEVICE void insert(const Ranked& entry) {
    if (!entry.precedes(last_)) return;
    for (int end = k_; end > 0; end -= kLanes) {
      const int i = end - 1 - lane_index();
      const bool moves = i >= 0 && entry.precedes((*this)[i]);
      const Ranked ahead = moves && i > 0 ? (*this)[i - 1] : entry;
      sync_warp();
      if (moves) store_shared(address(i), entry.precedes(ahead) ? ahead : entry);
    }
    sync_warp();
    last_ = (*this)[k_ - 1];
  }

  int k_;
  SharedAddress first_;
  Ranked last_;
};

JAGGED_KERNEL(kLoopThreads, 4)
void lists_kernel(JAGGED_PARAMETER TopKJob job) {
  job.teams.for_each_share([&](const Share& share) {
    if (share.rows.empty()) return;
    const TopKColumn column{job.args, share.segment, share.column};
    WarpList list(job.args.k);
    list.offer(share.rows, [&](int64_t row) { return column.ranked(row); });
    for (int rank = lane_index(); rank < std::min(job.args.k, share.rows.size()); rank += kLanes) {
      job.keep(share, rank, list[rank]);
    }
  });
}

}  // namespace

void select_in_lists(const TopKJob& job, const Gpu& gpu) {
  constexpr int kWarps = kLoopThreads / kLanes;
  launch_blocks(lists_kernel, ceil_div(job.items(), kWarps), kLoopThreads,
                kWarps * static_cast<int>(job.args.k) * kEntryBytes, gpu, job);
}

}  // namespace jagged::kernels::cuda
