// An AttentionVariant on the CPU, for the forward and the backward kernels. Scores are [key][row],
// with rows across the lanes. They are in units of log 2, so that the exponential is a power of
// two.
#if defined(JAGGED_CPU_ATTENTION_VARIANT_VARIANT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_VARIANT_VARIANT_INL_H
#undef JAGGED_CPU_ATTENTION_VARIANT_VARIANT_INL_H
#else
#define JAGGED_CPU_ATTENTION_VARIANT_VARIANT_INL_H
#endif

#include <limits>

#include "kernels/cpu/attention_variant/mask-inl.h"
#include "kernels/cpu/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

class Variant {
 public:
  Variant(const AttentionArgs& args, const VariantSpace& space, int64_t sequence,
          int64_t first_token = 0)
      : variant_(args.variant),
        space_(space),
        rows_(args, space, sequence, first_token),
        mask_(args.variant, space, rows_) {}
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;
  ~Variant() = default;

  const QueryRows& rows() const { return rows_; }
  const Mask& mask() const { return mask_; }
  bool has_softmax() const { return variant_.weighting == Weighting::softmax; }
  // Multiplies the queries.
  float query_scale() const { return static_cast<float>(variant_.scale * kLog2E); }

  void list_rows(int64_t kv_heads, Span rows, int64_t pitch) {
    rows_.list(kv_heads, rows, pitch);
    mask_.prepare();
  }
  void move_to(int64_t kv_head) { rows_.move_to(kv_head); }

  // Turns scores into logits. `cap_slopes`, laid out as they are, receives the cap's derivative.
  HWY_INLINE void to_logits(Span rows, Span keys, Rows<float> scores,
                            float* cap_slopes = nullptr) const {
    if (variant_.changes_scores()) change_scores(rows, keys, scores, cap_slopes);
    mask_.apply(rows, keys, scores);
  }

  // Calls body(key's index, |p - j|) for the vector of rows from `first`.
  template <class Body>
  HWY_INLINE void for_each_distance(int64_t first, Span keys, const Body& body) const {
    const Vec position = rows_.positions(first, keys.begin);
    for (int64_t key = 0; key < keys.size(); ++key) {
      body(key, hn::Abs(hn::Sub(position, splat(static_cast<float>(key)))));
    }
  }

 private:
  HWY_NOINLINE void change_scores(Span rows, Span keys, Rows<float> scores,
                                  float* cap_slopes) const {
    for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
      const Rows<float> column = scores.from(0, first - rows.begin);
      if (variant_.softcap > 0) {
        cap(keys.size(), column, cap_slopes == nullptr ? nullptr : cap_slopes + first - rows.begin);
      }
      if (variant_.alibi_slopes != nullptr) add_alibi(first, keys, column);
      if (variant_.relative_bias) add_relative_bias(first, keys, column);
      if (variant_.bias) add_pair_bias(first, keys, column);
    }
  }

  // The rest take a column: the vector of rows from `first`, on all keys.

  HWY_INLINE void cap(int64_t keys, Rows<float> column, float* slopes) const {
    const Vec limit = splat(static_cast<float>(variant_.softcap * kLog2E));
    const Vec inverse = splat(static_cast<float>(1 / (variant_.softcap * kLog2E)));
    for (int64_t key = 0; key < keys; ++key) {
      const Vec unit = tanh(hn::Mul(load(column[key]), inverse));
      store(hn::Mul(limit, unit), column[key]);
      if (slopes != nullptr)
        store(hn::NegMulAdd(unit, unit, splat(1)), slopes + key * column.pitch);
    }
  }

  HWY_INLINE void add_alibi(int64_t first, Span keys, Rows<float> column) const {
    const Vec slope = rows_.per_head(variant_.alibi_slopes, first);
    for_each_distance(first, keys, [&](int64_t key, Vec distance) JAGGED_INLINE {
      store(hn::NegMulAdd(slope, distance, load(column[key])), column[key]);
    });
  }

  HWY_INLINE void add_relative_bias(int64_t first, Span keys, Rows<float> column) const {
    const bool is_whole = rows_.keeps_heads_apart();
    for (int64_t lane = 0; lane < (is_whole ? 1 : kLanes); ++lane) {
      const RelativeStrips::OfHead strip = space_.relative->of_head(rows_.head(first + lane));
      const int64_t lead = rows_.position(first + lane) - keys.begin;
      if (is_whole) {
        const auto add = [&](int64_t begin, int64_t end, int64_t step) JAGGED_INLINE {
          const float* bias = strip.at(lead - begin);
          for (int64_t key = begin; key < end; ++key) {
            store(hn::Add(load(column[key]), load(bias - (key - begin) * step)), column[key]);
          }
        };
        // Before and after these keys, the bias is the same for all.
        const int64_t begin = std::clamp<int64_t>(lead - strip.most, 0, keys.size());
        const int64_t end = std::clamp<int64_t>(lead - strip.least, begin, keys.size());
        add(0, begin, 0);
        add(begin, end, strip.group);
        add(end, keys.size(), 0);
      } else {
        for (int64_t key = 0; key < keys.size(); ++key) column[key][lane] += *strip.at(lead - key);
      }
    }
  }

  HWY_INLINE void add_pair_bias(int64_t first, Span keys, Rows<float> column) const {
    const PairBias& bias = *variant_.bias;
    const float* staged[kLanes];
    visit_float_dtype(bias.values.rows.dtype, [&]<class T>(T) HWY_ATTR {
      for (int64_t i = 0; i < kLanes; ++i) {
        const int64_t token = rows_.first_token + rows_.token(first + i);
        const SequenceHeads row(bias.values, bias.row(rows_.sequence, token));
        const T* from = row.at<T>(keys.begin, rows_.head(first + i));
        // A whole row at once, since a vector that is read just after its lanes were stored stalls.
        T gathered[kMaxBlockKeys];
        if (row.token_stride != 1) {
          for (int64_t key = 0; key < keys.size(); ++key)
            gathered[key] = from[key * row.token_stride];
        }
        float* to = space_.bias_rows + i * kMaxBlockKeys;
        read_row(row.token_stride != 1 ? gathered : from, 1, keys.size(), to);
        staged[i] = to;
      }
    });
    const Rows<float> biases{space_.bias_columns, kLanes};
    transpose_scaled(staged, 0, keys.size(), splat(1), biases);
    for (int64_t key = 0; key < keys.size(); ++key) {
      // As bias_in_base_2.
      const Vec x = load(biases[key]);
      const Vec logit = hn::MulAdd(at_least(x, -kLargestBias), splat(kLog2E), load(column[key]));
      store(hn::IfThenElse(hn::Eq(x, splat(-INFINITY)), x, logit), column[key]);
    }
  }

  const AttentionVariant& variant_;
  const VariantSpace& space_;
  QueryRows rows_;
  Mask mask_;
};

// Without a softmax: each logit in natural units, and its sigmoid. Their product is the weight.
template <int kCount>
HWY_INLINE void silu_factors(Vec (&logits)[kCount], Vec (&gates)[kCount]) {
  unrolled<kCount>([&](int i) JAGGED_INLINE { gates[i] = hn::Neg(hn::Abs(logits[i])); });
  exp2_nonpositive(gates);
  unrolled<kCount>([&](int i) JAGGED_INLINE {
    gates[i] = hn::Div(hn::IfThenElse(hn::Lt(logits[i], splat(0)), gates[i], splat(1)),
                       hn::Add(gates[i], splat(1)));
    // A hidden key must not compute -inf * 0.
    logits[i] =
        hn::Mul(at_least(logits[i], std::numeric_limits<float>::lowest()), splat(1 / kLog2E));
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
