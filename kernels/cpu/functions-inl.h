// The activations on vectors, with an error below 2e-7 of 1 + |result|. Each keeps NaN, and has its
// limits at the infinities. Most take an array of vectors, which go through each step together.
#if defined(JAGGED_CPU_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_FUNCTIONS_INL_H
#undef JAGGED_CPU_FUNCTIONS_INL_H
#else
#define JAGGED_CPU_FUNCTIONS_INL_H
#endif

#include <array>
#include <limits>

#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Past this, the normal distribution's tail is too small for a float.
inline constexpr float kEndOfTail = 16;

// Replaces each x, from 0 to kEndOfTail, by the probability that a standard normal number is
// larger.
template <int kCount>
HWY_INLINE void normal_tail(Vec (&x)[kCount]) {
  // A fit of its logarithm to base 2, weighted so that x times the tail is off by at most 2e-8.
  static constexpr std::array kFit = {-2.33494372e-6F, 3.37377507e-5F, -1.61293513e-4F,
                                      -1.91704342e-4F, 7.12686621e-3F, -5.25336139e-2F,
                                      -0.459198281F,   -1.15110604F,   -1.0F};
  Vec sum[kCount];
  unrolled<kCount>([&](int i) JAGGED_INLINE { sum[i] = splat(kFit[0]); });
  unrolled<kFit.size() - 1>([&](int term) JAGGED_INLINE {
    unrolled<kCount>(
        [&](int i) JAGGED_INLINE { sum[i] = hn::MulAdd(sum[i], x[i], splat(kFit[term + 1])); });
  });
  exp2_nonpositive(sum);
  unrolled<kCount>([&](int i) JAGGED_INLINE { x[i] = sum[i]; });
}

HWY_INLINE Vec relu(Vec x) { return at_least(x, 0); }

template <int kCount>
HWY_INLINE void gelu(Vec (&x)[kCount]) {
  const auto distance = [&](int i)
                            JAGGED_INLINE { return hn::Min(hn::Abs(x[i]), splat(kEndOfTail)); };
  Vec tail[kCount];
  unrolled<kCount>([&](int i) JAGGED_INLINE { tail[i] = distance(i); });
  normal_tail(tail);
  unrolled<kCount>([&](int i)
                       JAGGED_INLINE { x[i] = hn::NegMulAdd(distance(i), tail[i], relu(x[i])); });
}

template <int kCount>
HWY_INLINE void sigmoid(Vec (&x)[kCount]) {
  Vec small[kCount];
  unrolled<kCount>([&](int i) JAGGED_INLINE { small[i] = hn::Mul(hn::Abs(x[i]), splat(-kLog2E)); });
  exp2_nonpositive(small);
  unrolled<kCount>([&](int i) JAGGED_INLINE {
    x[i] = hn::Div(hn::IfThenElse(hn::Lt(x[i], splat(0)), small[i], splat(1)),
                   hn::Add(small[i], splat(1)));
  });
}

// Multiplies each x by sigmoid(logit(x)).
template <int kCount, class Logit>
HWY_INLINE void gate(Vec (&x)[kCount], const Logit& logit) {
  Vec gates[kCount];
  unrolled<kCount>([&](int i) JAGGED_INLINE { gates[i] = logit(x[i]); });
  sigmoid(gates);
  unrolled<kCount>([&](int i) JAGGED_INLINE {
    x[i] = hn::Mul(at_least(x[i], std::numeric_limits<float>::lowest()), gates[i]);
  });
}

template <int kCount>
HWY_INLINE void silu(Vec (&x)[kCount]) {
  gate(x, [](Vec y) JAGGED_INLINE { return y; });
}

template <int kCount>
HWY_INLINE void gelu_tanh(Vec (&x)[kCount]) {
  gate(x, [](Vec y) JAGGED_INLINE {
    constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
    return hn::Mul(y, hn::MulAdd(hn::Mul(y, y), splat(kLinear * 0.044715), splat(kLinear)));
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
