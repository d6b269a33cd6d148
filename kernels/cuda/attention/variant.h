#pragma once

#include <algorithm>
#include <numbers>

#include "kernels/cuda/attention/normaliser.h"
#include "kernels/cuda/attention/operand.h"
#include "kernels/cuda/element.h"
#include "kernels/cuda/guard.h"
#include "kernels/interface/attention/attention.h"

// An AttentionVariant on the GPU, for the forward and the backward kernels. Logits are in units of
// log 2, so that the exponential is a power of two.
namespace jagged::kernels::cuda {

struct VariantParameters {
  // The window, no wider than two positions can be apart.
  int left;
  int right;
  // This times a product, or times its tanh if there is a softcap, is a logit.
  float factor;
  // The tanh's argument over the product.
  float softcap_factor;
  bool has_softcap;
  const float* alibi_slopes;
  const float* sinks;

  // Only a general kernel reads the rest.
  Weighting weighting;
  DType range_dtype;
  DType bias_dtype;
  // The table is null, and an operand's `starts`, for an option that is not set.
  RelativeBias relative_bias;
  Operand ranges;
  int64_t ranges_per_query;
  Operand bias;
  const int64_t* first_bias_rows;
  const int64_t* bias_lengths;
  CapacityGuard guard;
};

VariantParameters variant_parameters(const AttentionArgs& args, const Gpu& gpu);

inline bool needs_general_kernel(const AttentionVariant& variant) {
  return variant.key_ranges || variant.relative_bias || variant.bias ||
         variant.weighting != Weighting::softmax;
}

// Launches a kernel that reports what AttentionVariant::check finds.
void check_variant(const AttentionArgs& args, const CapacityGuard& operands, const Gpu& gpu);

// One sequence's rows for one KV head, as far as a task has them.
struct QueryRows {
  const Divisor& group;
  int64_t sequence;
  int kv_head;
  // That of the sequence's first query.
  int first_position;
  int row_end;
  int key_end;

  JAGGED_DEVICE int token(int row) const { return static_cast<int>(group.divide(row)); }
  JAGGED_DEVICE int position(int row) const { return first_position + token(row); }
  JAGGED_DEVICE int head(int row) const {
    return kv_head * group.value + static_cast<int>(group.remainder(row));
  }
};

// How a product becomes a weight. A plain kernel knows the window, the softcap, ALiBi and sinks,
// and has no code for the other options. A general one tests each of them as it runs.
template <bool kGeneral>
class Variant {
 public:
  static constexpr bool kIsGeneral = kGeneral;

  JAGGED_DEVICE explicit Variant(const VariantParameters& p) : p_(p) {}

  JAGGED_DEVICE bool passes() const { return !kIsGeneral || p_.guard.passes(); }

  // The score's transform

  JAGGED_DEVICE bool has_softcap() const { return p_.has_softcap; }
  JAGGED_DEVICE bool has_relative_bias() const {
    return kIsGeneral && p_.relative_bias.table != nullptr;
  }
  JAGGED_DEVICE bool has_pair_bias() const { return kIsGeneral && p_.bias.starts != nullptr; }
  JAGGED_DEVICE bool has_biases() const { return has_relative_bias() || has_pair_bias(); }
  JAGGED_DEVICE bool only_scales() const {
    return !has_softcap() && p_.alibi_slopes == nullptr && !has_biases();
  }

  JAGGED_DEVICE float capped(float product) const { return tanh(product * p_.softcap_factor); }
  static JAGGED_DEVICE float cap_derivative(float capped) { return fma(-capped, capped, 1); }
  JAGGED_DEVICE float slope(int64_t head) const {
    return p_.alibi_slopes == nullptr ? 0 : p_.alibi_slopes[head] * kLog2E;
  }
  // Of a product, capped if there is a softcap.
  JAGGED_DEVICE float scaled(float score) const { return score * p_.factor; }
  JAGGED_DEVICE float logit(float score, float slope, float distance) const {
    return fma(-slope, distance, scaled(score));
  }
  // `bias` is from find_biases. Its -inf hides a key whatever the product is.
  static JAGGED_DEVICE bool hides(float bias) { return kIsGeneral && bias == kMinusInfinity; }
  static JAGGED_DEVICE float biased(float logit, float bias) {
    return !kIsGeneral ? logit : hides(bias) ? bias : logit + bias;
  }

  // The mask

  JAGGED_DEVICE int first_in_window(int position) const { return position - p_.left; }
  JAGGED_DEVICE int last_in_window(int position) const { return position + p_.right; }
  JAGGED_DEVICE bool is_in_window(int ahead) const {
    return ahead >= first_in_window(0) && ahead <= last_in_window(0);
  }

  JAGGED_DEVICE bool has_ranges() const { return kIsGeneral && p_.ranges.starts != nullptr; }
  JAGGED_DEVICE int64_t ranges_per_query() const { return p_.ranges_per_query; }
  // It may be invalid, so only its part within the keys may be used.
  JAGGED_DEVICE Span range(int64_t sequence, int64_t token, int64_t index) const {
    const std::byte* begin = p_.ranges.at(sequence, token, index);
    return IndexDTypes::visit(p_.range_dtype, [&]<class T>(T) {
      return Span{*reinterpret_cast<const T*>(begin),
                  *reinterpret_cast<const T*>(begin + p_.ranges.feature_stride)};
    });
  }

  // Both

  // Sums the biases of a warp's block of scores, and puts -inf where the ranges hide a key. The
  // fragment's rows are queries if kRowsAreQueries, and otherwise keys. `biases` holds zeros, and
  // `is_whole` says that the ranges hide nothing. All lanes call this together.
  template <bool kRowsAreQueries, class Fragment>
  JAGGED_DEVICE void find_biases(Fragment& biases, const QueryRows& rows, int first_row,
                                 int first_key, bool is_whole) const {
    static_assert(Fragment::kOwnRows == 2 && 4 * Fragment::kOwnColumns <= kLanes);
    constexpr int kOwnQueries = kRowsAreQueries ? 2 : Fragment::kOwnColumns;
    constexpr int kOwnKeys = kRowsAreQueries ? Fragment::kOwnColumns : 2;
    constexpr int kQueries = kRowsAreQueries ? 16 : 4 * Fragment::kOwnColumns;
    // Calls body(bias, key in the block, what `of_row` is in the lane of the element's query).
    const auto for_each = [&](auto of_row, const auto& body) {
      JAGGED_UNROLL
      for (int i = 0; i < kOwnQueries; ++i) {
        const auto own = shuffle(of_row, Fragment::template index_in_warp<kRowsAreQueries>(i));
        JAGGED_UNROLL
        for (int j = 0; j < kOwnKeys; ++j) {
          body(kRowsAreQueries ? biases.at(i, j) : biases.at(j, i),
               Fragment::template index_in_warp<!kRowsAreQueries>(j), own);
        }
      }
    };

    // Each lane looks one query up. One that is lacking sees nothing, and so reads nothing.
    const int row = first_row + lane_index() % kQueries;
    const uint32_t seen = row < rows.row_end ? keys_seen(rows, row, first_key, is_whole) : 0;
    for_each(seen, [&](float& bias, int key, uint32_t bits) {
      if ((bits >> key & 1) == 0) bias = kMinusInfinity;
    });
    if (has_pair_bias()) {
      const int64_t first =
          seen == 0 ? 0 : p_.bias.at(bias_row(rows, row), 0, rows.head(row)) - p_.bias.data;
      FloatDTypes::visit(p_.bias_dtype, [&]<class T>(T) {
        for_each(first, [&](float& bias, int key, int64_t offset) {
          if (hides(bias)) return;
          const std::byte* element =
              p_.bias.data + offset + (first_key + key) * p_.bias.token_stride;
          bias = bias_in_base_2(load_float(element, dtype_of<T>));
        });
      });
    }
    if (has_relative_bias()) {
      // One shuffle carries the head and the offset of the block's first key.
      const int64_t both =
          int64_t{rows.head(row)} << 32 | static_cast<uint32_t>(first_key - rows.position(row));
      const int reach = relative_reach();
      for_each(both, [&](float& bias, int key, int64_t own) {
        const float* middle = p_.relative_bias.table + p_.relative_bias.index(own >> 32, 0);
        const int offset = std::min(std::max(static_cast<int>(own) + key, -reach), int{reach});
        bias = biased(bias_in_base_2(middle[offset]), bias);
      });
    }
  }

  // No two positions are farther apart than the limit.
  JAGGED_DEVICE int relative_reach() const {
    return static_cast<int>(std::min(p_.relative_bias.reach, 2 * kMaxGpuRows));
  }
  JAGGED_DEVICE int64_t bias_row(const QueryRows& rows, int row) const {
    return p_.first_bias_rows[rows.sequence] + rows.token(row);
  }

  // The weighting

  JAGGED_DEVICE bool has_softmax() const {
    return !kIsGeneral || p_.weighting == Weighting::softmax;
  }
  // In base e, or null.
  JAGGED_DEVICE const float* sink(int64_t head) const {
    return p_.sinks == nullptr ? nullptr : p_.sinks + head;
  }
  JAGGED_DEVICE float sink_logit(int64_t head) const {
    return p_.sinks == nullptr ? kMinusInfinity : p_.sinks[head] * kLog2E;
  }

 private:
  // A bit for each of 32 keys. A bias that is too short hides the keys that it lacks.
  JAGGED_DEVICE uint32_t keys_seen(const QueryRows& rows, int row, int first_key,
                                   bool is_whole) const {
    Span keys{first_key, std::min(first_key + kLanes, rows.key_end)};
    if (has_pair_bias()) keys = keys.within({0, p_.bias_lengths[bias_row(rows, row)]});
    if (is_whole) return bits_of(keys, keys);
    uint32_t seen = 0;
    JAGGED_NO_UNROLL
    for (int64_t i = 0; i < ranges_per_query(); ++i) {
      seen |= bits_of(range(rows.sequence, rows.token(row), i), keys);
    }
    return seen;
  }

  const VariantParameters& p_;
};

using PlainVariant = Variant<false>;
using GeneralVariant = Variant<true>;

// A logit's weight where there is no softmax.
class Silu {
 public:
  // A hidden key must not compute -inf * 0.
  JAGGED_DEVICE explicit Silu(float logit)
      : x_((logit < kLowest ? kLowest : logit) * std::numbers::ln2_v<float>),
        gate_(reciprocal(1 + exp2(-logit))) {}

  JAGGED_DEVICE float weight() const { return x_ * gate_; }
  JAGGED_DEVICE float derivative() const { return gate_ * fma(x_, 1 - gate_, 1); }

 private:
  float x_;
  float gate_;
};

}  // namespace jagged::kernels::cuda
