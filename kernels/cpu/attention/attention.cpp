// Plans a call, runs its tasks, and merges the sequences whose keys were split.

#include <algorithm>

#include "kernels/cpu/attention/merge.h"
#include "kernels/cpu/attention/task.h"
#include "kernels/cpu/parallel.h"
#include "kernels/interface/attention/attention.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cpu {
namespace {

// The plan's partial results in float32, as a batch with one sequence for each.
class Partials {
 public:
  Partials(const AttentionArgs& args, const AttentionPlan& plan, Resources& resources)
      : values_(resources, token_bytes(args) * plan.partial_offsets.back()),
        lse_(resources, 2 * token_bytes(args) / args.value_size() * plan.partial_offsets.back()) {
    const int64_t* starts = plan.partial_offsets.data();
    const int64_t tokens = plan.partial_offsets.back();
    const int64_t heads = args.heads();
    const int64_t size = args.value_size();
    output_ = {{{values_.data(), DType::float32, 3, {tokens, heads, size}, {heads * size, size, 1}},
                starts},
               {{lse_.data(), DType::float32, 3, {tokens, heads, 2}, {2 * heads, 2, 1}}, starts}};
  }

  static int64_t token_bytes(const AttentionArgs& args) {
    return args.heads() * args.value_size() * element_size(DType::float32);
  }

  const AttentionOutput& output() const { return output_; }

 private:
  Scratch values_;
  Scratch lse_;
  AttentionOutput output_;
};

void merge_splits(const AttentionArgs& args, const AttentionPlan& plan, const Partials& partials,
                  Resources& resources) {
  std::pmr::vector<SequenceOutput> parts(plan.splits.back().partials.end, resources.scratch());
  for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = {partials.output(), i};

  const int64_t count = std::ssize(plan.splits);
  const int64_t bytes = Partials::token_bytes(args) * plan.partial_offsets.back();
  parallel_spans(resources, count, bytes / count, [&](Span splits) {
    for (const auto& [sequence, own] :
         std::span(plan.splits).subspan(splits.begin, splits.size())) {
      merge_tokens({std::span(parts).subspan(own.begin, own.size()),
                    {args.output, sequence},
                    args.heads(),
                    args.value_size()},
                   {0, args.query_lengths.lengths[sequence]});
    }
  });
}

void run_wave(const AttentionArgs& args, const Segments& segments, Span wave,
              const RelativeStrips& relative, Resources& resources) {
  const AttentionPlan plan(args, segments, wave, resources.threads(), resources.scratch());
  const Partials partials(args, plan, resources);
  const int64_t tasks = std::ssize(plan.tasks);
  const int64_t workspace_bytes = Workspace(args, relative, nullptr).bytes;
  const Scratch workspaces(resources,
                           workspace_bytes * std::min<int64_t>(resources.threads(), tasks));

  resources.parallel_for(tasks, [&](int64_t task, int worker) {
    run_task(args, segments, plan.tasks[task], partials.output(),
             Workspace(args, relative, workspaces.data() + worker * workspace_bytes));
  });
  if (!plan.splits.empty()) merge_splits(args, plan, partials, resources);
}

}  // namespace

void attention(const AttentionArgs& args, Resources& resources) {
  const Segments segments(args, resources.scratch());
  const RelativeStrips relative(args, resources.scratch());
  for (Span wave; wave.end < segments.size();) {
    wave = wave_from(args, segments, wave.end);
    run_wave(args, segments, wave, relative, resources);
  }
}

}  // namespace jagged::kernels::cpu
