// Flags each token, scans the flags, and writes each kept token to its rank.

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/scan.h"
#include "kernels/interface/indexing/find_kept.h"

namespace jagged::kernels::cuda {
namespace {

struct Tally {
  int64_t kept = 0;

  constexpr Tally followed_by(const Tally& next) const { return {kept + next.kept}; }
};

struct Search {
  FindKeptArgs args;
  CapacityGuard guard;
  // Entry i + 1 stands for token i, so that after the scan entry i counts those before i.
  Tally* tallies;
};

JAGGED_KERNEL(kLoopThreads, 6) void flag_kernel(JAGGED_PARAMETER Search search) {
  const Lengths& lengths = search.args.lengths;
  const int64_t tokens = search.guard.passes() ? lengths.total() : 0;
  int64_t sequence = 0;
  for (int64_t entry = loop_thread(); entry <= lengths.token_bound; entry += loop_threads()) {
    const int64_t i = entry - 1;
    bool is_kept = false;
    if (i >= 0 && i < tokens) {
      sequence = sequence_of(lengths.packed_offsets, i, sequence, lengths.count - 1);
      is_kept = search.args.keeps(sequence, i - lengths.packed_offsets[sequence]);
    }
    search.tallies[entry] = {is_kept ? 1 : 0};
  }
}

JAGGED_KERNEL(kLoopThreads, 6) void list_kernel(JAGGED_PARAMETER Search search) {
  const FindKeptArgs& args = search.args;
  const int64_t* offsets = args.lengths.packed_offsets;
  const Tally* before = search.tallies;
  const bool is_valid = search.guard.passes();
  for (int64_t i = loop_thread(); i < args.lengths.count; i += loop_threads()) {
    args.counts[i] = is_valid ? before[offsets[i + 1]].kept - before[offsets[i]].kept : -1;
  }
  int64_t sequence = 0;
  for (int64_t i = loop_thread(); is_valid && i < args.lengths.total(); i += loop_threads()) {
    if (before[i + 1].kept == before[i].kept) continue;
    sequence = sequence_of(offsets, i, sequence, args.lengths.count - 1);
    args.kept[before[i].kept] = args.batch.starts[sequence] + i - offsets[sequence];
  }
}

}  // namespace

void find_kept(const FindKeptArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  const int64_t entries = args.lengths.token_bound + 1;
  const Scratch tallies(resources, entries * int64_t{sizeof(Tally)});
  Search search{args, CapacityGuard(gpu.faults), tallies.as<Tally>()};
  search.guard.add(args.lengths, {&args.batch, &args.mask});
  launch_loop(flag_kernel, entries, gpu, search);
  scan_in_place(search.tallies, entries, resources);
  launch_loop(list_kernel, std::max(entries, args.lengths.count), gpu, search);
}

}  // namespace jagged::kernels::cuda
