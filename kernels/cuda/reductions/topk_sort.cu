// For any k, a block sorts one column of a chunk in shared memory.

#include "kernels/cuda/reductions/topk.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kSortThreads = 256;

JAGGED_DEVICE SharedAddress entry_address(int i) { return shared_memory() + i * kEntryBytes; }

// A bitonic network whose comparisons all point one way, so that `count` need be no power of two.
JAGGED_DEVICE void sort_entries(int count) {
  for (int run = 1; run < count; run *= 2) {
    for (int distance = run; distance > 0; distance /= 2) {
      sync_block();
      for (int pair = thread_index(); pair < kSortedRows / 2; pair += kSortThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (distance == run ? 2 * run - 1 : distance);
        if (high >= count) continue;
        const auto first = load_shared<Ranked>(entry_address(low));
        const auto second = load_shared<Ranked>(entry_address(high));
        if (first.precedes(second)) continue;
        store_shared(entry_address(low), second);
        store_shared(entry_address(high), first);
      }
    }
  }
  sync_block();
}

JAGGED_KERNEL(kSortThreads, 2)
void sort_kernel(JAGGED_PARAMETER TopKJob job) {
  job.for_each_chunk([&](const Share& share) {
    const TopKColumn column{job.args, share.segment, share.column};
    const auto count = static_cast<int>(share.rows.size());
    for (int i = thread_index(); i < count; i += kSortThreads) {
      store_shared(entry_address(i), column.ranked(share.rows.begin + i));
    }
    sort_entries(count);
    for (int rank = thread_index(); rank < count && rank < job.args.k; rank += kSortThreads) {
      job.keep(share, rank, load_shared<Ranked>(entry_address(rank)));
    }
  });
}

}  // namespace

void sort_chunks(const TopKJob& job, const Gpu& gpu) {
  launch_blocks(sort_kernel, job.items(), kSortThreads, kSortedRows * kEntryBytes, gpu, job);
}

}  // namespace jagged::kernels::cuda
