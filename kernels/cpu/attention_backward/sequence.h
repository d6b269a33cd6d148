#pragma once

#include "kernels/cpu/attention/lookahead.h"
#include "kernels/cpu/attention/read_ahead.h"
#include "kernels/cpu/attention_backward/plan.h"

namespace jagged::kernels::cpu {

// A short sequence asks for all of the next one, and a long one for its own next head.
struct Prefetchers {
  Lookahead next_head;
  ReadAhead next_sequence;
};

// One sequence of a backward task.
struct BackwardOperands {
  BackwardOperands(const AttentionBackwardArgs& args, const BackwardTask& task, int64_t sequence)
      : sequence(sequence),
        query(args.forward.query, sequence),
        key(args.forward.key, args.forward.key_sequence(sequence)),
        value(args.forward.value, args.forward.key_sequence(sequence)),
        output(args.forward.output, sequence),
        cotangent(args.cotangent, sequence),
        of_query(args.query, sequence),
        of_key(args.key, args.forward.key_sequence(sequence)),
        of_value(args.value, args.forward.key_sequence(sequence)),
        sink_terms(args.sink_terms, sequence),
        slope_terms(args.slope_terms, sequence),
        queries(args.forward.query_lengths.lengths[sequence]),
        key_count(args.forward.key_count(sequence)),
        group(args.forward.group()),
        has_sinks(args.forward.variant.sinks != nullptr),
        rows(task.rows.within({0, queries * group})),
        keys(task.keys.within({0, key_count})) {}

  // Queues all that a head reads and writes.
  void look_ahead(int64_t kv_head, Lookahead& lookahead) const {
    const Span heads{kv_head * group, (kv_head + 1) * group};
    for (const auto* x : {&query, &cotangent.values, &output.values, &of_query}) {
      if (x->data != nullptr) lookahead.add(*x, {0, queries}, heads);
    }
    for (const auto* x : {&key, &value, &of_key, &of_value}) {
      lookahead.add(*x, keys, {kv_head, kv_head + 1});
    }
  }

  // The same for all `kv_heads`.
  void read_ahead(int64_t kv_heads, ReadAhead& queue) const {
    for (const auto* x : {&cotangent.values, &of_query, &query}) {
      queue.add(*x, {0, queries}, kv_heads * group);
    }
    if (needs_output()) queue.add(output.values, {0, queries}, kv_heads * group);
    for (const auto* x : {&key, &value, &of_key, &of_value}) queue.add(*x, keys, kv_heads);
  }

  // Whether a head is one block of rows and one of keys.
  bool is_short() const {
    return queries * group <= kBackwardRowBlock && key_count <= kBackwardKeyBlock;
  }

  // A row's delta is its output times its cotangent, and also the sum of its weights times their
  // gradient, which one block has at hand. That needs an output that was not rounded to 16 bits,
  // and weights that add up to 1.
  bool needs_output() const { return !is_short() || query.dtype != DType::float32 || has_sinks; }

  int64_t sequence;
  SequenceHeads query;
  SequenceHeads key;
  SequenceHeads value;
  SequenceOutput output;
  SequenceOutput cotangent;
  SequenceHeads of_query;
  SequenceHeads of_key;
  SequenceHeads of_value;
  // Not wanted if their data is null.
  SequenceHeads sink_terms;
  SequenceHeads slope_terms;

  int64_t queries;
  int64_t key_count;
  int64_t group;
  bool has_sinks;
  // Those that the task covers.
  Span rows;
  Span keys;
};

}  // namespace jagged::kernels::cpu
