// Each chunk of a column leaves a sorted run of its best k. Rounds of merging then make one run of
// several, with a thread for each entry, so that even one column keeps the whole GPU busy.

#include "kernels/cuda/reductions/topk.h"

#include <utility>

#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int64_t kRunsPerMerge = 8;

struct MergeRound {
  TopKJob job;
  // Laid out as job.runs is.
  Ranked* merged;
  int64_t chunks_per_run;

  constexpr int64_t run_rows() const { return chunks_per_run * job.teams.chunking.rows; }
  constexpr int64_t run_size(const Share& share, int64_t chunk) const {
    const int64_t rows_left = share.length - chunk * job.teams.chunking.rows;
    return std::clamp<int64_t>(rows_left, 0, std::min(int64_t{job.args.k}, run_rows()));
  }

  // An entry's rank after the merge is the number of those that precede it, in all the runs.
  JAGGED_DEVICE void move(const Share& share, int64_t own_run, int64_t own_rank) const {
    const int64_t group = chunks_per_run * kRunsPerMerge;
    const int64_t first_run = own_run / group * group;
    const Ranked entry = job.runs[job.offset_of(share, own_run, own_rank)];
    int64_t rank = own_rank;
    for (int64_t run = first_run; run < first_run + group; run += chunks_per_run) {
      if (run == own_run) continue;
      rank += find_first(0, run_size(share, run), [&](int64_t i) {
        return entry.precedes(job.runs[job.offset_of(share, run, i)]);
      });
      if (rank >= job.args.k) return;
    }
    if (share.length <= run_rows() * kRunsPerMerge) {
      TopKColumn{job.args, share.segment, share.column}.write(rank, entry.row);
    } else {
      merged[job.offset_of(share, first_run, rank)] = entry;
    }
  }
};

// A block moves the entries in one slot.
JAGGED_KERNEL(kLoopThreads, 4)
void merge_runs(JAGGED_PARAMETER MergeRound round) {
  round.job.for_each_chunk([&](const Share& share) {
    if (share.length <= round.run_rows()) return;
    const int64_t run = share.chunk / round.chunks_per_run * round.chunks_per_run;
    const int64_t first = (share.chunk - run) * round.job.slot_entries();
    const int64_t end = std::min(first + round.job.slot_entries(), round.run_size(share, run));
    for (int64_t rank = first + thread_index(); rank < end; rank += kLoopThreads) {
      round.move(share, run, rank);
    }
  });
}

TopKJob in_chunks_of(int64_t rows, const TopKArgs& args, const Gpu& gpu) {
  return {{.x = args.x, .guard = guard_of(args.x, gpu), .lane_columns = 1, .chunking = {rows}},
          args};
}

}  // namespace

void topk(const TopKArgs& args, Resources& resources) {
  // A list's chunk is long beside the k entries that it leaves.
  constexpr int64_t kMinListRows = 4096;
  constexpr int64_t kRowsPerEntry = 64;
  constexpr int64_t kListsPerMultiprocessor = 16;
  const Gpu& gpu = resources.gpu();
  const int64_t list_rows = std::max(kMinListRows, kRowsPerEntry * std::min(args.k, kLongestList));
  TopKJob job = in_chunks_of(list_rows, args, gpu);
  const bool uses_lists = args.k > 0 && args.k <= kLongestList &&
                          job.items() >= kListsPerMultiprocessor * gpu.multiprocessors;
  if (!uses_lists) job = in_chunks_of(kSortedRows, args, gpu);
  if (job.teams.is_idle()) return;

  const Scratch runs(resources, job.run_bytes());
  const Scratch merged(resources, job.run_bytes());
  job.runs = runs.as<Ranked>();
  uses_lists ? select_in_lists(job, gpu) : sort_chunks(job, gpu);
  for (MergeRound round{job, merged.as<Ranked>(), 1}; round.run_rows() < args.x.length;
       round.chunks_per_run *= kRunsPerMerge) {
    launch_blocks(merge_runs, job.items(), kLoopThreads, 0, gpu, round);
    std::swap(round.job.runs, round.merged);
  }
}

}  // namespace jagged::kernels::cuda
