#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention.h"
#include "kernels/element.h"

namespace jagged::kernels::reference {
namespace {

using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::RowVectorXd;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// One head of one sequence.
struct Head {
  int64_t sequence;
  int64_t head;
  std::optional<PageTable> pages = {};

  std::byte* address(const Tokens& x, int64_t token, int64_t feature = 0) const {
    const int64_t offset = pages ? pages->offset(x, sequence, token) : x.offset(sequence, token);
    return x.rows.at(offset + head * x.rows.strides[1] + feature * x.rows.strides[2]);
  }

  // Tokens that are not `wanted` may have no page, and are NaN.
  Rows read(const Tokens& x, int64_t length, Span wanted = {0, kUnbounded}) const {
    return Rows::NullaryExpr(length, x.rows.sizes[2], [&](int64_t token, int64_t feature) {
      return token >= wanted.begin && token < wanted.end
                 ? load_element<double>(address(x, token, feature), x.rows.dtype)
                 : std::numeric_limits<double>::quiet_NaN();
    });
  }

  double read_lse(const AttentionOutput& x, int64_t token) const {
    return load_element<double>(address(x.lse, token), DType::float32);
  }

  void write(const AttentionOutput& x, int64_t token, const Row& row, double lse) const {
    for (int64_t feature = 0; feature < row.size(); ++feature) {
      store_element(row[feature], address(x.values, token, feature), x.values.rows.dtype);
    }
    if (x.lse.starts != nullptr) store_element(lse, address(x.lse, token), DType::float32);
  }
};

// Turns logits into their softmax, or into zeros if all are -inf, and gives their log-sum-exp.
double softmax(Row& logits) {
  const double max = logits.maxCoeff<Eigen::PropagateNaN>();
  if (max == kMinusInfinity) {
    logits.setZero();
    return kMinusInfinity;
  }
  logits = logits.unaryExpr([&](double logit) { return std::exp(logit - max); });
  const double sum = logits.sum();
  logits /= sum;
  return max + std::log(sum);
}

void attend(const AttentionArgs& args, const Head& head) {
  const int64_t query_count = args.query_lengths.lengths[head.sequence];
  const int64_t key_count = args.key_lengths.lengths[head.sequence];
  const Head kv_head{head.sequence, head.head / args.group(), args.pages};
  const Span seen = args.visibility.keys_of_sequence(query_count, key_count);
  const Rows queries = head.read(args.query, query_count);
  const Rows keys = kv_head.read(args.key, key_count, seen);
  const Rows values = kv_head.read(args.value, key_count, seen);

  for (int64_t i = 0; i < query_count; ++i) {
    // Spelled out, not shared with the tuned kernels, so that each checks the other.
    const int64_t p = args.visibility.top_left ? i : i + key_count - query_count;
    const int64_t first = std::clamp<int64_t>(p - args.visibility.left, 0, key_count);
    const int64_t count = std::clamp<int64_t>(p + args.visibility.right + 1, 0, key_count) - first;

    Row logits(count + 1);
    for (int64_t j = first; j < first + count; ++j) {
      double score = args.scale * queries.row(i).dot(keys.row(j));
      if (args.softcap > 0) score = args.softcap * std::tanh(score / args.softcap);
      if (args.alibi_slopes != nullptr) {
        score -= args.alibi_slopes[head.head] * static_cast<double>(std::abs(p - j));
      }
      logits[j - first] = score;
    }
    logits[count] = args.sinks != nullptr ? args.sinks[head.head] : kMinusInfinity;

    const double lse = softmax(logits);
    head.write(args.output, i, logits.head(count) * values.middleRows(first, count), lse);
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
