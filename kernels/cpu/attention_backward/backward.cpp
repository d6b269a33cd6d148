#include <algorithm>

#include "kernels/cpu/attention_backward/relative_tables.h"
#include "kernels/cpu/attention_backward/sequence.h"
#include "kernels/cpu/attention_backward/workspace.h"
#include "kernels/interface/attention/backward.h"
#include "kernels/interface/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_backward/backward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention_backward/head-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

void read_next_sequence(const AttentionBackwardArgs& args, const BackwardTask& task,
                        const BackwardOperands& x, ReadAhead& queue) {
  const int64_t heads = args.forward.kv_heads();
  queue.clear();
  if (x.sequence + 1 == task.sequences.end || task.kv_heads.size() < heads) return;
  BackwardOperands(args, task, x.sequence + 1).read_ahead(heads, queue);
  const int64_t rows = x.rows.size();
  const int64_t keys = x.keys.size();
  const int64_t features = x.key.size + x.value.size;
  queue.spread_over(heads *
                    (product_tiles(keys, rows) * features + product_tiles(keys, features) * rows +
                     product_tiles(rows, x.key.size) * keys));
}

void run_backward_task(const AttentionBackwardArgs& args, const BackwardTask& task,
                       const BackwardWorkspace& workspace, RelativeTables& tables) {
  // A longer head's arithmetic dwarfs its waits for memory, and it would not stay in the cache.
  constexpr int64_t kMaxPrefetched = 512;
  Prefetchers prefetchers;
  Lookahead& lookahead = prefetchers.next_head;
  for (int64_t sequence = task.sequences.begin; sequence < task.sequences.end; ++sequence) {
    const BackwardOperands x(args, task, sequence);
    HeadBackward backward(args, task, workspace, x, tables, prefetchers);
    if (x.is_short()) {
      read_next_sequence(args, task, x, prefetchers.next_sequence);
      for (int64_t head = task.kv_heads.begin; head < task.kv_heads.end; ++head) backward.run(head);
      continue;
    }
    const auto look_at = [&](const BackwardOperands& next, int64_t head) {
      if (next.queries * next.group + next.keys.size() <= kMaxPrefetched)
        next.look_ahead(head, lookahead);
    };
    for (int64_t head = task.kv_heads.begin; head < task.kv_heads.end; ++head) {
      lookahead.clear();
      if (head + 1 < task.kv_heads.end) {
        look_at(x, head + 1);
      } else if (sequence + 1 < task.sequences.end) {
        look_at({args, task, sequence + 1}, task.kv_heads.begin);
      }
      // Of the five products, a causal mask may leave half.
      lookahead.spread_over(3 * product_tiles(x.keys.size(), x.rows.size()) + 1);
      backward.run(head);
    }
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(run_backward_task);

void attention_backward(const AttentionBackwardArgs& args, Resources& resources) {
  const AttentionArgs& forward = args.forward;
  // No task writes the pairs that are hidden, nor the shared keys of a batch of none.
  std::fill_n(reinterpret_cast<float*>(args.bias.rows.data), args.bias_elements(), 0.0F);
  for (const Strided& packed : {args.key.rows, args.value.rows}) {
    if (forward.query_lengths.count > 0) break;
    std::fill(packed.data, packed.at(packed.numel()), std::byte{});
  }

  const BackwardPlan plan(args, resources.threads(), resources.scratch());
  const RelativeStrips relative(forward, resources.scratch());
  RelativeTables tables(args, resources);
  const int64_t tasks = std::ssize(plan.tasks);
  const int64_t bytes = BackwardWorkspace(args, relative, plan.most_keys, nullptr).bytes;
  const Scratch workspaces(resources, bytes * std::min<int64_t>(resources.threads(), tasks));
  resources.parallel_for(tasks, [&](int64_t task, int worker) {
    const BackwardWorkspace workspace(args, relative, plan.most_keys,
                                      workspaces.data() + worker * bytes);
    HWY_DYNAMIC_DISPATCH(run_backward_task)(args, plan.tasks[task], workspace, tables);
  });
  tables.write_gradient();
}

}  // namespace jagged::kernels::cpu
#endif
