#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/interface/attention/attention.h"
#include "kernels/reference/attention_head.h"

namespace jagged::kernels::reference {
namespace {

void attend(const AttentionArgs& args, const Head& head) {
  const int64_t query_count = args.query_lengths.lengths[head.sequence];
  const int64_t key_count = args.key_count(head.sequence);
  const Head kv_head{args.key_sequence(head.sequence), head.head / args.group(), args.pages};
  const Span seen = args.variant.visibility.keys_of_sequence(query_count, key_count);
  const Rows queries = head.read(args.query, query_count);
  const Rows keys = kv_head.read(args.key, key_count, seen);
  const Rows values = kv_head.read(args.value, key_count, seen);

  for (int64_t i = 0; i < query_count; ++i) {
    const Query query(args, head, i);
    Row weights = query.logits(queries.row(i), keys);
    const double lse = weigh(args.variant.weighting, weights);
    Row sum = Row::Zero(values.cols());
    for (int64_t n = 0; n < std::ssize(query.keys); ++n)
      sum += weights[n] * values.row(query.keys[n]);
    head.write(args.output, i, sum, lse);
  }
}

void merge(const MergeAttentionArgs& args, const Head& head) {
  const int64_t length = args.lengths.lengths[head.sequence];
  Rows a = head.read(args.a.values, length);
  Rows b = head.read(args.b.values, length);
  for (int64_t i = 0; i < length; ++i) {
    Row weights{{head.read_lse(args.a, i), head.read_lse(args.b, i)}};
    // Whatever the output of a part that saw no key holds, it counts for nothing.
    if (weights[0] == kMinusInfinity) a.row(i).setZero();
    if (weights[1] == kMinusInfinity) b.row(i).setZero();
    const double lse = softmax(weights);
    head.write(args.merged, i, weights[0] * a.row(i) + weights[1] * b.row(i), lse);
  }
}

}  // namespace

void attention(const AttentionArgs& args, Resources& resources) {
  if (args.query_lengths.total() == 0) return;
  resources.parallel_for(args.query_lengths.count * args.heads(), [&](int64_t task, int) {
    attend(args, {task / args.heads(), task % args.heads()});
  });
}

void merge_attention(const MergeAttentionArgs& args, Resources& resources) {
  if (args.lengths.total() == 0) return;
  const int64_t heads = args.merged.values.rows.sizes[1];
  resources.parallel_for(args.lengths.count * heads, [&](int64_t task, int) {
    merge(args, {task / heads, task % heads});
  });
}

}  // namespace jagged::kernels::reference
