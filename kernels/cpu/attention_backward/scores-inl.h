// From the logits of a block of rows and keys to the weights, and to the gradients of the scores
// and of what was added to them.
#if defined(JAGGED_CPU_ATTENTION_BACKWARD_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_BACKWARD_SCORES_INL_H
#undef JAGGED_CPU_ATTENTION_BACKWARD_SCORES_INL_H
#else
#define JAGGED_CPU_ATTENTION_BACKWARD_SCORES_INL_H
#endif

#include "kernels/cpu/attention_backward/workspace.h"
#include "kernels/cpu/attention_variant/variant-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// The workspace's `weights` come as logits, and its `of_scores` as the weights' gradient.
class BlockScores {
 public:
  // `rows` are among those in flight.
  BlockScores(const Variant& variant, const BackwardWorkspace& work, Span rows, Span keys)
      : variant_(variant), work_(work), rows_(rows), keys_(keys) {}

  // Leaves the weights, and the logits' gradient. With `finds_deltas`, the block has all the keys,
  // and the workspace's deltas hold only the log-sum-exp's part.
  HWY_NOINLINE void differentiate(bool finds_deltas) const {
    const int64_t keys = keys_.size();
    in_steps<4>(whole_vectors(rows_.size()) / kLanes,
                [&](int64_t vector, auto count) JAGGED_INLINE {
                  constexpr int kColumns = decltype(count)::value;
                  const int64_t first = vector * kLanes;
                  const Rows<float> own = weights().from(0, first);
                  const Rows<float> gradients = of_scores().from(0, first);
                  if (!variant_.has_softmax()) return through_silu<kColumns>(keys, own, gradients);
                  const float* lse = work_.lse + rows_.begin + first;
                  const float* deltas = work_.deltas + rows_.begin + first;
                  finds_deltas ? through_whole_softmax<kColumns>(keys, own, gradients, lse, deltas)
                               : through_softmax<kColumns>(keys, own, gradients, lse, deltas);
                });
  }

  HWY_NOINLINE void add_slope_terms() const {
    for (int64_t first = rows_.begin; first < rows_.end; first += kLanes) {
      const Rows<const float> column = of_scores().from(0, first - rows_.begin);
      Vec sum = splat(0);
      variant_.for_each_distance(first, keys_, [&](int64_t key, Vec distance) JAGGED_INLINE {
        sum = hn::MulAdd(load(column[key]), distance, sum);
      });
      store(hn::Sub(load(work_.slope_terms + first), sum), work_.slope_terms + first);
    }
  }

  // `diagonals` is the place of the first row in flight, on key 0.
  HWY_NOINLINE void add_to_diagonals(float* diagonals) const {
    const int64_t group = variant_.rows().group;
    for (int64_t key = 0; key < keys_.size(); ++key) {
      float* sums = diagonals + rows_.begin - (keys_.begin + key) * group;
      for (int64_t row = 0; row < rows_.size(); row += kLanes) {
        const Vec terms =
            hn::IfThenElseZero(hn::FirstN(kFloats, std::min(rows_.size() - row, kLanes)),
                               load(of_scores()[key] + row));
        store(hn::Add(load(sums + row), terms), sums + row);
      }
    }
  }

  HWY_NOINLINE void write_pairs(const PairBias& bias, const Tokens& gradient) const {
    const QueryRows& rows = variant_.rows();
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const SequenceHeads pairs(gradient, bias.row(rows.sequence, rows.token(row)));
      float* to = pairs.at<float>(keys_.begin, rows.head(row));
      for (int64_t key = 0; key < keys_.size(); ++key)
        to[key] = of_scores()[key][row - rows_.begin];
    }
  }

  // From the logits' gradient to that of the scores before their cap.
  HWY_NOINLINE void through_cap() const {
    for (int64_t key = 0; key < keys_.size(); ++key) {
      for (int64_t at = key * kPitch; at < key * kPitch + rows_.size(); at += kLanes) {
        store(hn::Mul(load(work_.of_scores + at), load(work_.cap_slopes + at)),
              work_.of_scores + at);
      }
    }
  }

 private:
  static constexpr int64_t kPitch = BackwardWorkspace::kColumnPitch;

  Rows<float> weights() const { return {work_.weights, kPitch}; }
  Rows<float> of_scores() const { return {work_.of_scores, kPitch}; }

  // A hidden key's gradient is 0, even if its value is NaN.
  static HWY_INLINE Vec unless_hidden(Vec logit, Vec x) {
    return hn::IfThenZeroElse(hn::Eq(logit, splat(-INFINITY)), x);
  }

  template <int kColumns>
  static HWY_INLINE void to_weights(const float* logits, const float* lse, Vec (&x)[kColumns]) {
    unrolled<kColumns>([&](int c) JAGGED_INLINE {
      // By rounding, the largest logit may pass the log-sum-exp.
      x[c] = hn::Sub(load(logits + c * kLanes), load(lse + c * kLanes));
      x[c] = hn::IfThenZeroElse(hn::Gt(x[c], splat(0)), x[c]);
    });
    exp2_nonpositive(x);
  }

  template <int kColumns>
  static HWY_INLINE void through_softmax(int64_t keys, Rows<float> weights, Rows<float> of_scores,
                                         const float* lse, const float* deltas) {
    for (int64_t key = 0; key < keys; ++key) {
      Vec x[kColumns];
      to_weights(weights[key], lse, x);
      unrolled<kColumns>([&](int c) JAGGED_INLINE {
        const int64_t i = c * kLanes;
        const Vec logit = load(weights[key] + i);
        const Vec centred = hn::Sub(load(of_scores[key] + i), load(deltas + i));
        store(unless_hidden(logit, x[c]), weights[key] + i);
        store(unless_hidden(logit, hn::Mul(x[c], centred)), of_scores[key] + i);
      });
    }
  }

  template <int kColumns>
  static HWY_INLINE void through_whole_softmax(int64_t keys, Rows<float> weights,
                                               Rows<float> of_scores, const float* lse,
                                               const float* deltas) {
    const auto each = [](const auto& body) JAGGED_INLINE { unrolled<kColumns>(body); };
    Vec sums[kColumns];
    Vec totals[kColumns];
    each([&](int c) JAGGED_INLINE { sums[c] = totals[c] = splat(0); });
    for (int64_t key = 0; key < keys; ++key) {
      Vec x[kColumns];
      to_weights(weights[key], lse, x);
      each([&](int c) JAGGED_INLINE {
        const int64_t i = c * kLanes;
        const Vec logit = load(weights[key] + i);
        const Vec weight = unless_hidden(logit, x[c]);
        sums[c] = hn::MulAdd(weight, unless_hidden(logit, load(of_scores[key] + i)), sums[c]);
        totals[c] = hn::Add(totals[c], weight);
        store(weight, weights[key] + i);
      });
    }
    // The rounding of a large log-sum-exp keeps the weights from adding up to 1.
    each([&](int c) JAGGED_INLINE {
      const Vec mean = hn::IfThenZeroElse(hn::Eq(totals[c], splat(0)), hn::Div(sums[c], totals[c]));
      sums[c] = hn::Add(load(deltas + c * kLanes), mean);
    });
    for (int64_t key = 0; key < keys; ++key) {
      each([&](int c) JAGGED_INLINE {
        const Vec weight = load(weights[key] + c * kLanes);
        const Vec product = hn::Mul(weight, hn::Sub(load(of_scores[key] + c * kLanes), sums[c]));
        store(hn::IfThenZeroElse(hn::Eq(weight, splat(0)), product), of_scores[key] + c * kLanes);
      });
    }
  }

  template <int kColumns>
  static HWY_INLINE void through_silu(int64_t keys, Rows<float> weights, Rows<float> of_scores) {
    for (int64_t key = 0; key < keys; ++key) {
      Vec x[kColumns];
      Vec gates[kColumns];
      unrolled<kColumns>([&](int c) JAGGED_INLINE { x[c] = load(weights[key] + c * kLanes); });
      silu_factors(x, gates);
      unrolled<kColumns>([&](int c) JAGGED_INLINE {
        const int64_t i = c * kLanes;
        const Vec weight = hn::Mul(x[c], gates[c]);
        const Vec slope = hn::MulAdd(weight, hn::Sub(splat(1), gates[c]), gates[c]);
        store(unless_hidden(load(weights[key] + i), hn::Mul(slope, load(of_scores[key] + i))),
              of_scores[key] + i);
        store(weight, weights[key] + i);
      });
    }
  }

  const Variant& variant_;
  const BackwardWorkspace& work_;
  Span rows_;
  Span keys_;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
