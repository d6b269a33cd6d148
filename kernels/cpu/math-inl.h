// The functions of a softmax. Highway has no Exp2, and its Exp turns NaN into 0.
#if defined(JAGGED_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_MATH_INL_H
#undef JAGGED_CPU_MATH_INL_H
#else
#define JAGGED_CPU_MATH_INL_H
#endif

#include <array>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

inline constexpr double kLog2E = 1.4426950408889634;

// Below this, 2^x is not a normal float.
inline constexpr float kLeastExponent = -126;

// x as n + fraction, with n whole and |fraction| <= 1/2. Holds for x from kLeastExponent to 0.
struct SplitPower {
  HWY_INLINE explicit SplitPower(Vec x) {
    // Adding 1.5 * 2^23 rounds to a whole number, which lands in the low bits with its bias.
    const Vec shifter = splat(0x1.8p23F + 127);
    const Vec shifted = hn::Add(x, shifter);
    two_to_n = as_floats(hn::ShiftLeft<23>(hn::BitCast(kBits, shifted)));
    fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  }

  Vec two_to_n;
  Vec fraction;
};

// Highest power first.
template <size_t kCount>
HWY_INLINE Vec polynomial(Vec x, const std::array<float, kCount>& coefficients) {
  Vec sum = splat(coefficients[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < kCount; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

// 2^x for x <= 0. Exactly 1 at 0, and 0 at -inf; NaN stays NaN.
HWY_INLINE Vec exp2_nonpositive(Vec x) {
  // A minimax fit of 2^f, with a relative error of 9e-8.
  constexpr std::array kFit = {1.32647273e-3F, 9.67151299e-3F, 5.55073358e-2F,
                               0.240222424F,   0.693147004F,   1.0F};
  const SplitPower power(x);
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLeastExponent)),
                            hn::Mul(polynomial(power.fraction, kFit), power.two_to_n));
}

// Through 2^y - 1, which keeps its relative accuracy near 0.
HWY_INLINE Vec tanh(Vec x) {
  // A minimax fit of (2^f - 1) / f, with a relative error of 1e-8.
  constexpr std::array kFit = {1.54035128e-4F, 1.33907355e-3F, 9.61823749e-3F,
                               5.55035743e-2F, 0.240226498F,   0.693147188F};
  const Vec y = hn::Mul(hn::Abs(x), splat(-2 * kLog2E));
  const SplitPower power(hn::IfThenElse(hn::Lt(y, splat(-64)), splat(-64), y));
  const Vec minus_one = hn::MulAdd(hn::Mul(polynomial(power.fraction, kFit), power.fraction),
                                   power.two_to_n, hn::Sub(power.two_to_n, splat(1)));
  return hn::CopySign(hn::Div(minus_one, hn::Add(minus_one, splat(2))), x);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
