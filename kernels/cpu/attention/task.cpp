#include "kernels/cpu/attention/task.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/attention/sequence.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/task.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention/narrow-inl.h"
#include "kernels/cpu/attention/short-inl.h"
#include "kernels/cpu/attention/wide-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

void run_task(const AttentionArgs& args, const Segments& segments, const AttentionTask& task,
              const AttentionOutput& partials, const Workspace& workspace) {
  const int64_t group = args.group();
  const auto kernel = [&](int64_t index) {
    const Segment segment = segments[index];
    return kernel_for(segment.tokens.size() * group, segment.key_count);
  };
  const auto operands = [&](int64_t index) {
    const auto [sequence, tokens, keys, key_count] = segments[index];
    return Operands{.sequence = sequence,
                    .first_token = tokens.begin,
                    .query = {args.query, sequence, tokens.begin},
                    .key = {args.key, args.pages, args.key_sequence(sequence)},
                    .value = {args.value, args.pages, args.key_sequence(sequence)},
                    .output = task.partial < 0 ? SequenceOutput(args.output, sequence, tokens.begin)
                                               : SequenceOutput(partials, task.partial),
                    .queries = tokens.size(),
                    .group = group,
                    .rows = tokens.size() * group,
                    .keys = task.keys.within(keys),
                    .sinks = task.with_sinks ? args.variant.sinks : nullptr};
  };

  for (int64_t i = task.segments.begin; i < task.segments.end; ++i) {
    const Operands x = operands(i);
    if (x.rows == 0) continue;
    const Span rows = task.rows.within({0, x.rows});
    switch (kernel(i)) {
      case Kernel::narrow: NarrowKernel(args, workspace, x).run(task.kv_heads); break;
      case Kernel::wide: WideKernel(args, workspace, x).run(task.kv_heads, rows); break;
      case Kernel::short_sequence: {
        const bool continues = i + 1 < task.segments.end;
        const Operands next = operands(i + (continues ? 1 : 0));
        ShortKernel(args, workspace, x).run(task.kv_heads, rows, continues ? &next : nullptr);
      }
    }
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(run_task);

void run_task(const AttentionArgs& args, const Segments& segments, const AttentionTask& task,
              const AttentionOutput& partials, const Workspace& workspace) {
  HWY_DYNAMIC_DISPATCH(run_task)(args, segments, task, partials, workspace);
}

}  // namespace jagged::kernels::cpu
#endif
