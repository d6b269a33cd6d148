#include <algorithm>

#include "kernels/cpu/elementwise/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/vector_runs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/elementwise/maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

using detail::Elementwise;

constexpr int kTogether = std::min<int>(4, kGrain / kLanes);

const float* floats(const std::byte* bytes) { return reinterpret_cast<const float*>(bytes); }

template <class F>
void run(const std::byte* const* inputs, std::byte* result, int64_t count) {
  const float* a = floats(inputs[0]);
  const float* b = floats(inputs[1]);
  const float* c = floats(inputs[2]);
  auto* to = reinterpret_cast<float*>(result);
  // Those of two operands are so short that the loop itself would be most of the work.
  constexpr int kUnrolled = std::invocable<F, Vec, Vec> ? kTogether : 1;
  for (int64_t first = 0; first < count; first += kUnrolled * kLanes) {
    unrolled<kUnrolled>([&](int vector) JAGGED_INLINE {
      const int64_t i = first + vector * kLanes;
      if constexpr (std::invocable<F, Vec>) {
        store(F{}(load(a + i)), to + i);
      } else if constexpr (std::invocable<F, Vec, Vec>) {
        store(F{}(load(a + i), load(b + i)), to + i);
      } else {
        store(F{}(load(a + i), load(b + i), load(c + i)), to + i);
      }
    });
  }
}

template <class F>
ElementwiseRun each(F /*function*/) {
  return run<F>;
}

template <void (*kFunction)(Vec (&)[kTogether])>
void run_together(const std::byte* const* inputs, std::byte* result, int64_t count) {
  const float* from = floats(inputs[0]);
  auto* to = reinterpret_cast<float*>(result);
  for (int64_t first = 0; first < count; first += kTogether * kLanes) {
    Vec x[kTogether];
    unrolled<kTogether>([&](int i) JAGGED_INLINE { x[i] = load(from + first + i * kLanes); });
    kFunction(x);
    unrolled<kTogether>([&](int i) JAGGED_INLINE { store(x[i], to + first + i * kLanes); });
  }
}

// What a function of bfloat16 inputs needs before its result's upper half is taken.
enum class Rounding : uint8_t {
  // It gives one of its inputs, up to the sign, or zero.
  none,
  // Its NaNs are an input's or the processor's own, whose lower half is zero and cannot carry.
  nearest,
};

// A lane holds two neighbours. Widening them where they lie needs no shuffle, there or back.
template <Rounding kRounding, class Compute>
HWY_INLINE void for_each_pair(const std::byte* const* inputs, std::byte* result, int64_t count,
                              const Compute& compute) {
  constexpr int kPairs = kTogether / 2;
  constexpr int64_t kBytes = kLanes * sizeof(uint32_t);
  const std::byte* const from[] = {inputs[0], inputs[1]};
  const Bits upper = bits(0xFFFF0000);
  const auto rounded = [](Vec x) JAGGED_INLINE {
    const Bits own = hn::BitCast(kBits, x);
    return kRounding == Rounding::none ? own : round_above<16>(own);
  };
  for (int64_t at = 0; at < count * element_size(DType::bfloat16); at += kPairs * kBytes) {
    Vec x[kTogether];
    compute(x, [&](int input, int i) JAGGED_INLINE {
      const Bits pairs =
          hn::LoadU(kBits, reinterpret_cast<const uint32_t*>(from[input] + at + i / 2 * kBytes));
      return as_floats(i % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, upper));
    });
    unrolled<kPairs>([&](int64_t i) JAGGED_INLINE {
      hn::StoreU(
          hn::Or(hn::ShiftRight<16>(rounded(x[2 * i])), hn::And(rounded(x[2 * i + 1]), upper)),
          kBits, reinterpret_cast<uint32_t*>(result + at + i * kBytes));
    });
  }
}

template <Rounding kRounding, class F>
void run_on_pairs(const std::byte* const* inputs, std::byte* result, int64_t count) {
  for_each_pair<kRounding>(inputs, result, count, [](auto& x, const auto& input) JAGGED_INLINE {
    unrolled<kTogether>([&](int i) JAGGED_INLINE {
      if constexpr (std::invocable<F, Vec>) {
        x[i] = F{}(input(0, i));
      } else {
        x[i] = F{}(input(0, i), input(1, i));
      }
    });
  });
}

template <Rounding kRounding, class F>
ElementwiseRun each_pair(F /*function*/) {
  return run_on_pairs<kRounding, F>;
}

template <void (*kFunction)(Vec (&)[kTogether])>
void run_pairs_together(const std::byte* const* inputs, std::byte* result, int64_t count) {
  for_each_pair<Rounding::nearest>(
      inputs, result, count, [](auto& x, const auto& input) JAGGED_INLINE {
        unrolled<kTogether>([&](int i) JAGGED_INLINE { x[i] = input(0, i); });
        kFunction(x);
      });
}

using Mask = hn::Mask<Floats>;

HWY_INLINE Vec truth(Mask is) { return hn::IfThenElseZero(is, splat(1)); }
HWY_INLINE Vec falsity(Mask is) { return hn::IfThenZeroElse(is, splat(1)); }
HWY_INLINE Mask is_zero(Vec x) { return hn::Eq(x, splat(0)); }

HWY_INLINE Vec minimum(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec maximum(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec sign(Vec x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0)), hn::CopySign(splat(1), x), x);
}

// Highway's emulated rounding goes wrong where floats are all whole.
HWY_INLINE Vec rounded(Vec x, Vec if_small) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0x1p23F)), hn::CopySign(if_small, x), x);
}

HWY_INLINE Vec trunc(Vec x) { return rounded(x, hn::Floor(hn::Abs(x))); }
HWY_INLINE Vec softplus(Vec x) { return hn::Add(relu(x), log1p(exp(hn::Neg(hn::Abs(x))))); }

}  // namespace

#define JAGGED_RUN(function, parameters, ...) \
  case Elementwise::function: return each([] parameters JAGGED_INLINE { return __VA_ARGS__; })

ElementwiseRun find_vector_run(Elementwise function) {
  switch (function) {
    JAGGED_RUN(neg, (Vec x), hn::Neg(x));
    JAGGED_RUN(abs, (Vec x), hn::Abs(x));
    JAGGED_RUN(sign, (Vec x), sign(x));
    JAGGED_RUN(relu, (Vec x), relu(x));
    JAGGED_RUN(floor, (Vec x), rounded(x, hn::Floor(x)));
    JAGGED_RUN(ceil, (Vec x), rounded(x, hn::Ceil(x)));
    JAGGED_RUN(round, (Vec x), rounded(x, hn::Round(x)));
    JAGGED_RUN(trunc, (Vec x), trunc(x));
    JAGGED_RUN(exp, (Vec x), exp(x));
    JAGGED_RUN(expm1, (Vec x), expm1(x));
    JAGGED_RUN(log, (Vec x), log(x));
    JAGGED_RUN(log1p, (Vec x), log1p(x));
    JAGGED_RUN(sqrt, (Vec x), hn::Sqrt(x));
    JAGGED_RUN(rsqrt, (Vec x), hn::Div(splat(1), hn::Sqrt(x)));
    JAGGED_RUN(reciprocal, (Vec x), hn::Div(splat(1), x));
    JAGGED_RUN(sin, (Vec x), sin(x));
    JAGGED_RUN(cos, (Vec x), cos(x));
    JAGGED_RUN(erf, (Vec x), erf(x));
    JAGGED_RUN(tanh, (Vec x), tanh(x));
    JAGGED_RUN(softplus, (Vec x), softplus(x));
    JAGGED_RUN(logsigmoid, (Vec x), hn::Neg(softplus(hn::Neg(x))));
    JAGGED_RUN(isnan, (Vec x), truth(hn::IsNaN(x)));
    JAGGED_RUN(isfinite, (Vec x), truth(hn::IsFinite(x)));
    JAGGED_RUN(logical_not, (Vec x), truth(is_zero(x)));
    JAGGED_RUN(add, (Vec a, Vec b), hn::Add(a, b));
    JAGGED_RUN(sub, (Vec a, Vec b), hn::Sub(a, b));
    JAGGED_RUN(mul, (Vec a, Vec b), hn::Mul(a, b));
    JAGGED_RUN(div, (Vec a, Vec b), hn::Div(a, b));
    JAGGED_RUN(trunc_divide, (Vec a, Vec b), trunc(hn::Div(a, b)));
    JAGGED_RUN(minimum, (Vec a, Vec b), minimum(a, b));
    JAGGED_RUN(maximum, (Vec a, Vec b), maximum(a, b));
    JAGGED_RUN(eq, (Vec a, Vec b), truth(hn::Eq(a, b)));
    JAGGED_RUN(ne, (Vec a, Vec b), falsity(hn::Eq(a, b)));
    JAGGED_RUN(lt, (Vec a, Vec b), truth(hn::Lt(a, b)));
    JAGGED_RUN(le, (Vec a, Vec b), truth(hn::Le(a, b)));
    JAGGED_RUN(gt, (Vec a, Vec b), truth(hn::Gt(a, b)));
    JAGGED_RUN(ge, (Vec a, Vec b), truth(hn::Ge(a, b)));
    JAGGED_RUN(logical_and, (Vec a, Vec b), falsity(hn::Or(is_zero(a), is_zero(b))));
    JAGGED_RUN(logical_or, (Vec a, Vec b), falsity(hn::And(is_zero(a), is_zero(b))));
    JAGGED_RUN(logical_xor, (Vec a, Vec b), truth(hn::Xor(is_zero(a), is_zero(b))));
    JAGGED_RUN(where, (Vec is, Vec a, Vec b), hn::IfThenElse(is_zero(is), b, a));
    JAGGED_RUN(clamp, (Vec x, Vec min, Vec max), minimum(maximum(x, min), max));
    case Elementwise::sigmoid: return run_together<sigmoid>;
    case Elementwise::silu: return run_together<silu>;
    case Elementwise::gelu: return run_together<gelu>;
    case Elementwise::gelu_tanh: return run_together<gelu_tanh>;
    default: return nullptr;
  }
}

#undef JAGGED_RUN
#define JAGGED_RUN(function, rounding, parameters, ...) \
  case Elementwise::function:                           \
    return each_pair<Rounding::rounding>([] parameters JAGGED_INLINE { return __VA_ARGS__; })

ElementwiseRun find_bfloat16_run(Elementwise function) {
  switch (function) {
    JAGGED_RUN(neg, none, (Vec x), hn::Neg(x));
    JAGGED_RUN(abs, none, (Vec x), hn::Abs(x));
    JAGGED_RUN(relu, none, (Vec x), relu(x));
    JAGGED_RUN(add, nearest, (Vec a, Vec b), hn::Add(a, b));
    JAGGED_RUN(sub, nearest, (Vec a, Vec b), hn::Sub(a, b));
    JAGGED_RUN(mul, nearest, (Vec a, Vec b), hn::Mul(a, b));
    JAGGED_RUN(div, nearest, (Vec a, Vec b), hn::Div(a, b));
    JAGGED_RUN(minimum, none, (Vec a, Vec b), minimum(a, b));
    JAGGED_RUN(maximum, none, (Vec a, Vec b), maximum(a, b));
    case Elementwise::sigmoid: return run_pairs_together<sigmoid>;
    case Elementwise::silu: return run_pairs_together<silu>;
    case Elementwise::gelu: return run_pairs_together<gelu>;
    case Elementwise::gelu_tanh: return run_pairs_together<gelu_tanh>;
    default: return nullptr;
  }
}

#undef JAGGED_RUN

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(find_vector_run);
HWY_EXPORT(find_bfloat16_run);

ElementwiseRun bfloat16_run(detail::Elementwise function) {
  return HWY_DYNAMIC_DISPATCH(find_bfloat16_run)(function);
}

ElementwiseRun vector_run(detail::Elementwise function) {
  return HWY_DYNAMIC_DISPATCH(find_vector_run)(function);
}

}  // namespace jagged::kernels::cpu
#endif
