#pragma once

#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>

#include "jagged/alignment.h"
#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

// What one kind of attention does differently from another. Each back end applies it in one place,
// for the forward and the backward pass alike.
namespace jagged::kernels {

// Farther than any two positions are apart, and small enough to add to one.
inline constexpr int64_t kUnbounded = int64_t{1} << 60;

// Which keys a query sees, by its position. A causal mask is right = 0.
struct Visibility {
  int64_t left = kUnbounded;
  int64_t right = kUnbounded;
  Alignment alignment = Alignment::bottom_right;

  // Where a sequence's first query stands among its keys.
  constexpr int64_t first_position(int64_t queries, int64_t keys) const {
    if (alignment == Alignment::bottom_right) return keys - queries;
    return alignment == Alignment::after_keys ? keys : 0;
  }
  // The keys that any query at `positions` may see, if the sequence has them.
  constexpr Span keys(Span positions) const {
    return {positions.begin - left, positions.end + right};
  }
  // Those of a sequence's keys that any of its queries sees.
  constexpr Span keys_of_sequence(int64_t queries, int64_t count) const {
    const int64_t first = first_position(queries, count);
    return queries == 0 ? Span{} : keys({first, first + queries}).within({0, count});
  }
};

// A query sees only the keys in one of its ranges.
struct KeyRanges {
  // Integers [tokens, ranges, 2].
  Tokens bounds;

  constexpr int64_t per_query() const { return bounds.rows.sizes[1]; }
  constexpr Span at(int64_t sequence, int64_t token, int64_t range) const {
    const IntegerList list{bounds.rows.data, bounds.rows.dtype};
    const int64_t first = bounds.offset(sequence, token) + range * bounds.rows.strides[1];
    return {list[first], list[first + bounds.rows.strides[2]]};
  }
};

// A bit for each of up to 32 `keys`, which is set if `range` holds it.
constexpr uint32_t bits_of(Span range, Span keys) {
  const Span both = range.within(keys);
  if (both.empty()) return 0;
  return static_cast<uint32_t>(((uint64_t{1} << both.size()) - 1) << (both.begin - keys.begin));
}

// The tuned kernels keep logits in units of log 2. Models mask with the lowest float, and that
// stays finite, so that a row with no other bias still has weights, as in PyTorch.
inline constexpr float kLargestBias = std::numeric_limits<float>::max() / 1.5F;
constexpr float bias_in_base_2(float bias) {
  const bool is_huge = bias < -kLargestBias && bias >= std::numeric_limits<float>::lowest();
  return (is_huge ? -kLargestBias : bias) * std::numbers::log2e_v<float>;
}

// A bias for each head and each offset of a key from its query.
struct RelativeBias {
  // Contiguous, [heads, 2 * reach + 1].
  const float* table = nullptr;
  // Farther offsets share the outermost entries.
  int64_t reach = 0;

  constexpr int64_t width() const { return 2 * reach + 1; }
  constexpr int64_t index(int64_t head, int64_t offset) const {
    return head * width() + reach + (offset < -reach ? -reach : offset > reach ? reach : offset);
  }
};

// A bias for each pair of a query and a key: a batch with one sequence, or row, for each query.
struct PairBias {
  // Floats [keys, heads], of any float dtype. The stride is 0 if the heads share a bias.
  Tokens values;
  Lengths rows;
  // The row of each sequence's first query. There are as many rows as queries.
  const int64_t* first_rows = nullptr;

  constexpr int64_t row(int64_t sequence, int64_t token) const {
    return first_rows[sequence] + token;
  }
};

enum class Weighting : uint8_t {
  softmax,
  // Each logit alone, as in HSTU. There are no sinks and no log-sum-exp.
  silu,
};

// A product of a query and a key becomes a weight by these steps, in this order.
struct AttentionVariant {
  double scale = 1;
  // 0 for none.
  double softcap = 0;

  // One per query head, or null.
  const float* alibi_slopes = nullptr;
  std::optional<RelativeBias> relative_bias = {};
  std::optional<PairBias> bias = {};

  Visibility visibility = {};
  std::optional<KeyRanges> key_ranges = {};

  Weighting weighting = Weighting::softmax;
  // One per query head, or null.
  const float* sinks = nullptr;

  constexpr bool changes_scores() const {
    return softcap > 0 || alibi_slopes != nullptr || relative_bias || bias;
  }
  constexpr bool needs_check() const { return key_ranges || bias; }

  // What is invalid for one query. The host checks this before a launch. A GPU checks it by a
  // kernel, and the kernels that follow read nothing outside their tensors whatever it finds.
  constexpr Fault check(int64_t sequence, int64_t token, int64_t keys) const {
    if (bias) {
      const int64_t length = bias->rows.lengths[bias->row(sequence, token)];
      if (length != keys) return {Problem::bias_of_other_keys, {sequence, token, length, keys}};
    }
    for (int64_t i = 0; key_ranges && i < key_ranges->per_query(); ++i) {
      const auto [begin, end] = key_ranges->at(sequence, token, i);
      if (begin < 0 || begin > end || end > keys) {
        return {Problem::key_range_out_of_bounds, {sequence, token, begin, end, keys}};
      }
    }
    return {};
  }
};

}  // namespace jagged::kernels
