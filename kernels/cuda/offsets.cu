// Builds a Ragged's lists on the GPU: find each sequence's extent, scan the lengths, check the
// whole.

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/scan.h"
#include "kernels/interface/offsets_rules.h"

namespace jagged::kernels::cuda {
namespace {

struct Lists {
  int64_t count;
  int64_t* lengths;
  int64_t* packed_offsets;
  int64_t* offsets;
  // Entry 0 stands for the last offset and entry i + 1 for sequence i, so that after the scan entry
  // i sums the sequences before i.
  Summary* summaries;
  LengthHints hints;
  FaultLog faults;
};

template <class Rule>
struct RuleAndLists {
  Rule rule;
  Lists lists;
};

template <class Rule>
JAGGED_KERNEL(kLoopThreads, 1)
void extents_kernel(JAGGED_PARAMETER RuleAndLists<Rule> given) {
  const Lists& lists = given.lists;
  for (int64_t i = loop_thread(); i <= lists.count; i += loop_threads()) {
    const bool is_end = i == lists.count;
    const Extent extent = is_end ? given.rule.end(i) : given.rule.extent(i);
    Summary summary = is_end ? Summary{} : Summary::of(i, extent.length);
    if (extent.fault) {
      report(lists.faults, extent.fault);
      summary.min = -1;
    }
    lists.summaries[is_end ? 0 : i + 1] = summary;
    if (!is_end) lists.lengths[i] = extent.length;
    if (lists.offsets != nullptr) lists.offsets[i] = extent.start;
  }
}

JAGGED_KERNEL(kLoopThreads, 1) void judge_kernel(JAGGED_PARAMETER Lists lists) {
  for (int64_t i = loop_thread(); i <= lists.count; i += loop_threads()) {
    const Summary before = lists.summaries[i];
    lists.packed_offsets[i] = before.total;
    if (i < lists.count) continue;
    if (before.min >= 0) {
      const Fault fault = lists.hints.check(before, lists.count);
      if (!fault) continue;
      report(lists.faults, fault);
    }
    lists.packed_offsets[i] = kInvalidOffset;
    if (lists.offsets != nullptr) lists.offsets[i] = kInvalidOffset;
  }
}

}  // namespace

void build_offsets(const BuildOffsetsArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  const int64_t entries = args.count + 1;
  const Scratch summaries(resources, entries * int64_t{sizeof(Summary)});
  const Lists lists{
      args.count, args.lengths, args.packed_offsets, args.offsets, summaries.as<Summary>(),
      args.hints, gpu.faults};
  std::visit(
      [&]<class Rule>(const Rule& rule) {
        launch_loop(extents_kernel<Rule>, entries, gpu, RuleAndLists<Rule>{rule, lists});
      },
      args.rule);
  scan_in_place(lists.summaries, entries, resources);
  launch_loop(judge_kernel, entries, gpu, lists);
}

}  // namespace jagged::kernels::cuda
