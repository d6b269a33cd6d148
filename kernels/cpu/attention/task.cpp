#include "kernels/cpu/attention/task.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/attention/sequence.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/task.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention/narrow-inl.h"
#include "kernels/cpu/attention/wide-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

void run_task(const AttentionArgs& args, const AttentionTask& task, const AttentionOutput& partials,
              const Workspace& workspace) {
  for (int64_t sequence = task.sequences.begin; sequence < task.sequences.end; ++sequence) {
    const Span rows{0, args.query_lengths.lengths[sequence] * args.group()};
    const Span keys{0, args.key_lengths.lengths[sequence]};
    if (rows.empty()) continue;
    const Operands operands{.args = args,
                            .work = workspace,
                            .query = {args.query, sequence},
                            .key = {args.key, sequence},
                            .value = {args.value, sequence},
                            .output = task.partial < 0 ? SequenceOutput(args.output, sequence)
                                                       : SequenceOutput(partials, task.partial),
                            .keys = keys.within(task.keys)};
    Softmax softmax(args, workspace, sequence, task.with_sinks);
    if (is_narrow(rows.size(), keys.size())) {
      NarrowKernel(operands, softmax).run(task.kv_heads, rows);
    } else {
      WideKernel(operands, softmax).run(task.kv_heads, rows.within(task.rows));
    }
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(run_task);

void run_task(const AttentionArgs& args, const AttentionTask& task, const AttentionOutput& partials,
              const Workspace& workspace) {
  HWY_DYNAMIC_DISPATCH(run_task)(args, task, partials, workspace);
}

}  // namespace jagged::kernels::cpu
#endif
