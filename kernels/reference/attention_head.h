#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/interface/attention/attention.h"
#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {

using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::RowVectorXd;

inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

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

  void write(const Tokens& x, int64_t token, const Row& row) const {
    for (int64_t feature = 0; feature < row.size(); ++feature) {
      store_element(row[feature], address(x, token, feature), x.rows.dtype);
    }
  }

  // To a tensor f32[tokens, heads], if it is wanted.
  void write(const Tokens& x, int64_t token, double number) const {
    if (x.starts != nullptr) store_element(number, address(x, token), DType::float32);
  }

  void write(const AttentionOutput& x, int64_t token, const Row& row, double lse) const {
    write(x.values, token, row);
    write(x.lse, token, lse);
  }
};

// What the variant does for one query. Spelled out, not shared with the tuned kernels, so that each
// checks the other.
class Query {
 public:
  Query(const AttentionArgs& args, const Head& head, int64_t token)
      : variant_(args.variant), head_(head), token_(token) {
    const int64_t query_count = args.query_lengths.lengths[head.sequence];
    const int64_t key_count = args.key_count(head.sequence);
    switch (variant_.visibility.alignment) {
      case Alignment::bottom_right: position_ = token + key_count - query_count; break;
      case Alignment::top_left: position_ = token; break;
      case Alignment::after_keys: position_ = token + key_count;
    }
    const int64_t end = std::min(position_ + variant_.visibility.right + 1, key_count);
    for (int64_t j = std::max<int64_t>(position_ - variant_.visibility.left, 0); j < end; ++j) {
      if (is_in_a_range(j)) keys.push_back(j);
    }
  }

  int64_t offset(int64_t key) const { return key - position_; }
  int64_t relative_index(int64_t key) const {
    const int64_t reach = variant_.relative_bias.value().reach;
    return head_.head * (2 * reach + 1) + reach + std::clamp(offset(key), -reach, reach);
  }
  // Where the query's pairs lie in the bias.
  Head pairs() const { return {variant_.bias.value().row(head_.sequence, token_), head_.head}; }

  double score(double product) const {
    const double scaled = variant_.scale * product;
    const double cap = variant_.softcap;
    return cap > 0 ? cap * std::tanh(scaled / cap) : scaled;
  }

  // One for each of the query's keys, and last the sink's.
  Row logits(const Row& features, const Rows& all_keys) const {
    Row logits(keys.size() + 1);
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      const double bias = biases(keys[i]);
      logits[i] = bias == kMinusInfinity ? bias : score(features.dot(all_keys.row(keys[i]))) + bias;
    }
    logits[std::ssize(keys)] =
        variant_.sinks != nullptr ? variant_.sinks[head_.head] : kMinusInfinity;
    return logits;
  }

  // Those that it sees.
  std::vector<int64_t> keys;

 private:
  bool is_in_a_range(int64_t key) const {
    if (!variant_.key_ranges) return true;
    for (int64_t i = 0; i < variant_.key_ranges->per_query(); ++i) {
      const Span range = variant_.key_ranges->at(head_.sequence, token_, i);
      if (range.begin <= key && key < range.end) return true;
    }
    return false;
  }

  double biases(int64_t key) const {
    double sum = 0;
    if (variant_.alibi_slopes != nullptr) {
      sum -= variant_.alibi_slopes[head_.head] * static_cast<double>(std::abs(offset(key)));
    }
    if (variant_.relative_bias) sum += variant_.relative_bias->table[relative_index(key)];
    if (variant_.bias) {
      const Tokens& bias = variant_.bias->values;
      sum += load_element<double>(pairs().address(bias, key), bias.rows.dtype);
    }
    return sum;
  }

  const AttentionVariant& variant_;
  Head head_;
  int64_t token_;
  int64_t position_ = 0;
};

inline double logistic(double logit) { return 1 / (1 + std::exp(-logit)); }
inline double silu_weight(double logit) {
  return logit == kMinusInfinity ? 0 : logit * logistic(logit);
}
inline double silu_slope(double logit) {
  return logit == kMinusInfinity ? 0 : logistic(logit) * (1 + logit * logistic(-logit));
}

// Turns logits into their softmax, or into zeros if all are -inf, and gives their log-sum-exp.
inline double softmax(Row& logits) {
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

// Turns logits into weights, and gives their log-sum-exp if there is one.
inline double weigh(Weighting weighting, Row& logits) {
  if (weighting == Weighting::softmax) return softmax(logits);
  logits = logits.unaryExpr(&silu_weight);
  return 0;
}

}  // namespace jagged::kernels::reference
