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

// The larger of x and `least`, or NaN if x is.
HWY_INLINE Vec at_least(Vec x, float least) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Max(splat(least), x);  // x86 gives its second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Lt(x, splat(least)), splat(least), x);
#endif
}

// 2^x as two_to_n * 2^fraction, with n whole and |fraction| <= 1/2.
struct SplitPower {
  Vec two_to_n;
  Vec fraction;
};

HWY_INLINE SplitPower split_power(Vec x) {
  // At -127 the exponent's bits are all zero, so two_to_n is exactly 0.
  x = at_least(x, -127);
  // Adding 1.5 * 2^23 rounds to a whole number, which lands in the low bits with its bias.
  const Vec shifter = splat(0x1.8p23F + 127);
  const Vec shifted = hn::Add(x, shifter);
  return {as_floats(hn::ShiftLeft<23>(hn::BitCast(kBits, shifted))),
          hn::Sub(x, hn::Sub(shifted, shifter))};
}

// Replaces each x <= 0 by 2^x: exactly 1 at 0, and 0 at -inf; NaN stays NaN. The vectors go through
// each step together, since one alone is a chain too long for the processor to see past.
template <int kCount>
HWY_INLINE void exp2_nonpositive(Vec (&x)[kCount]) {
  // A minimax fit of 2^f, with a relative error of 9e-8.
  static constexpr std::array kFit = {1.32647273e-3F, 9.67151299e-3F, 5.55073358e-2F,
                                      0.240222424F,   0.693147004F,   1.0F};
  // Not an array of SplitPower, whose implicit constructor would lack NEON's target attribute.
  Vec two_to_n[kCount];
  Vec fraction[kCount];
  Vec sum[kCount];
  unrolled<kCount>([&](int i) JAGGED_INLINE {
    const SplitPower power = split_power(x[i]);
    two_to_n[i] = power.two_to_n;
    fraction[i] = power.fraction;
    sum[i] = splat(kFit[0]);
  });
  unrolled<kFit.size() - 1>([&](int term) JAGGED_INLINE {
    unrolled<kCount>([&](int i) JAGGED_INLINE {
      sum[i] = hn::MulAdd(sum[i], fraction[i], splat(kFit[term + 1]));
    });
  });
  unrolled<kCount>([&](int i) JAGGED_INLINE { x[i] = hn::Mul(sum[i], two_to_n[i]); });
}

// Through 2^y - 1, which keeps its relative accuracy near 0.
HWY_INLINE Vec tanh(Vec x) {
  // A minimax fit of (2^f - 1) / f, with a relative error of 1e-8.
  constexpr std::array kFit = {1.54035128e-4F, 1.33907355e-3F, 9.61823749e-3F,
                               5.55035743e-2F, 0.240226498F,   0.693147188F};
  const auto [two_to_n, fraction] = split_power(hn::Mul(hn::Abs(x), splat(-2 * kLog2E)));
  Vec sum = splat(kFit[0]);
  for (size_t i = 1; i < kFit.size(); ++i) sum = hn::MulAdd(sum, fraction, splat(kFit[i]));
  const Vec minus_one = hn::MulAdd(hn::Mul(sum, fraction), two_to_n, hn::Sub(two_to_n, splat(1)));
  return hn::CopySign(hn::Div(minus_one, hn::Add(minus_one, splat(2))), x);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
