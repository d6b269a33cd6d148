// The activation at the end of a product.
#if defined(JAGGED_CPU_MATMUL_ACTIVATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_MATMUL_ACTIVATE_INL_H
#undef JAGGED_CPU_MATMUL_ACTIVATE_INL_H
#else
#define JAGGED_CPU_MATMUL_ACTIVATE_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/functions-inl.h"
#include "kernels/cpu/tile-inl.h"
#include "kernels/interface/elementwise/activations.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// In place, on the whole vectors that cover `width`.
HWY_NOINLINE inline void activate(Elementwise function, Rows<float> x, int64_t rows,
                                  int64_t width) {
  constexpr int kTogether = 4;
  const int64_t last = whole_vectors(width) - kLanes;
  const auto map = [&](const auto& transform) JAGGED_INLINE {
    for (int64_t m = 0; m < rows; ++m) {
      for (int64_t n = 0; n < width; n += kTogether * kLanes) {
        const auto at = [&](int v) JAGGED_INLINE { return x[m] + std::min(n + v * kLanes, last); };
        Vec group[kTogether];
        unrolled<kTogether>([&](int v) JAGGED_INLINE { group[v] = load(at(v)); });
        transform(group);
        unrolled<kTogether>([&](int v) JAGGED_INLINE { store(group[v], at(v)); });
      }
    }
  };
  switch (function) {
    case Elementwise::gelu: return map([](auto& group) JAGGED_INLINE { gelu(group); });
    case Elementwise::gelu_tanh: return map([](auto& group) JAGGED_INLINE { gelu_tanh(group); });
    case Elementwise::silu: return map([](auto& group) JAGGED_INLINE { silu(group); });
    default:
      return map([](auto& group) JAGGED_INLINE {
        for (Vec& value : group) value = relu(value);
      });
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
