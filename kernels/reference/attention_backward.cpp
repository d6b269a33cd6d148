#include "kernels/interface/attention/backward.h"

#include "kernels/reference/attention_head.h"

namespace jagged::kernels::reference {
namespace {

// One KV head of one sequence of keys, whose gradients sum over the queries that share it.
struct SharedHead {
  Rows keys;
  Rows values;
  Rows of_keys = Rows::Zero(keys.rows(), keys.cols());
  Rows of_values = Rows::Zero(values.rows(), values.cols());
};

void differentiate(const AttentionBackwardArgs& args, const Head& head, SharedHead& shared,
                   Row& of_table) {
  const AttentionArgs& forward = args.forward;
  const AttentionVariant& variant = forward.variant;
  const bool is_softmax = variant.weighting == Weighting::softmax;
  const int64_t count = forward.query_lengths.lengths[head.sequence];
  const Rows queries = head.read(forward.query, count);
  const Rows outputs = is_softmax ? head.read(forward.output.values, count) : Rows();
  const Rows cotangents = head.read(args.cotangent.values, count);

  for (int64_t i = 0; i < count; ++i) {
    const Query query(forward, head, i);
    const Row logits = query.logits(queries.row(i), shared.keys);
    Row weights = logits;
    const double lse = weigh(variant.weighting, weights);
    double delta = is_softmax ? cotangents.row(i).dot(outputs.row(i)) : 0;
    if (args.cotangent.lse.starts != nullptr) delta -= head.read_lse(args.cotangent, i);

    Row of_query = Row::Zero(queries.cols());
    double of_slope = 0;
    for (int64_t n = 0; n < std::ssize(query.keys) && lse != kMinusInfinity; ++n) {
      const int64_t j = query.keys[n];
      const double of_weight = cotangents.row(i).dot(shared.values.row(j));
      const double of_logit =
          is_softmax ? weights[n] * (of_weight - delta) : silu_slope(logits[n]) * of_weight;
      const double score = query.score(queries.row(i).dot(shared.keys.row(j)));
      const double tanh = variant.softcap > 0 ? score / variant.softcap : 0;
      const double of_product = of_logit * (1 - tanh * tanh) * variant.scale;
      of_query += of_product * shared.keys.row(j);
      shared.of_keys.row(j) += of_product * queries.row(i);
      shared.of_values.row(j) += weights[n] * cotangents.row(i);
      of_slope -= of_logit * static_cast<double>(std::abs(query.offset(j)));
      if (args.relative_bias != nullptr) of_table[query.relative_index(j)] += of_logit;
      if (variant.bias) query.pairs().write(args.bias, j, of_logit);
    }
    head.write(args.query, i, of_query);
    head.write(args.sink_terms, i, -weights[std::ssize(query.keys)] * delta);
    head.write(args.slope_terms, i, of_slope);
  }
}

void differentiate_keys(const AttentionBackwardArgs& args, const Head& kv_head, Row& of_table) {
  const AttentionArgs& forward = args.forward;
  const int64_t count = forward.key_lengths.lengths[kv_head.sequence];
  SharedHead shared{kv_head.read(forward.key, count), kv_head.read(forward.value, count)};
  const Span sequences = forward.shares_keys() ? Span{0, forward.query_lengths.count}
                                               : Span{kv_head.sequence, kv_head.sequence + 1};
  for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    for (int64_t i = 0; i < forward.group(); ++i) {
      differentiate(args, {sequence, kv_head.head * forward.group() + i}, shared, of_table);
    }
  }
  for (int64_t j = 0; j < count; ++j) {
    kv_head.write(args.key, j, shared.of_keys.row(j));
    kv_head.write(args.value, j, shared.of_values.row(j));
  }
}

}  // namespace

void attention_backward(const AttentionBackwardArgs& args, Resources& resources) {
  const AttentionArgs& forward = args.forward;
  std::fill_n(reinterpret_cast<float*>(args.bias.rows.data), args.bias_elements(), 0.0F);
  Row of_table = Row::Zero(args.relative_bias_elements());
  // All sequences add to a head's part of the table.
  resources.parallel_for(forward.kv_heads(), [&](int64_t kv_head, int) {
    for (int64_t sequence = 0; sequence < forward.key_lengths.count; ++sequence) {
      differentiate_keys(args, {sequence, kv_head}, of_table);
    }
  });
  Eigen::Map<Eigen::RowVectorXf>(args.relative_bias, of_table.size()) = of_table.cast<float>();
}

}  // namespace jagged::kernels::reference
