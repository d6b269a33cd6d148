// A matrix product on a tile that stays in registers, and the loops that pick its size.
#if defined(JAGGED_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_TILE_INL_H
#undef JAGGED_CPU_TILE_INL_H
#else
#define JAGGED_CPU_TILE_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
inline constexpr int kAccumulators = 24;  // of 32 registers
#else
inline constexpr int kAccumulators = 12;  // of 16
#endif

// A matrix whose rows are contiguous, or one for each of several heads.
template <class T>
struct Rows {
  T* data;
  int64_t pitch;
  int64_t head_stride = 0;

  T* operator[](int64_t row) const { return data + row * pitch; }
  Rows from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, pitch, head_stride};
  }
  Rows of_head(int64_t head) const { return {data + head * head_stride, pitch, head_stride}; }
  operator Rows<const T>() const requires(!std::is_const_v<T>) {
    return {data, pitch, head_stride};
  }
};

// Calls body(std::integral_constant<int, count>{}), for a count from 1 to kLimit.
template <int kLimit, class Body>
HWY_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kLimit > 1) {
    if (count < kLimit) return with_constant<kLimit - 1>(count, body);
  }
  body(std::integral_constant<int, kLimit>{});
}

// Covers 0 to `count` with calls of body(first, size), where size is a constant up to kLimit. The
// last two steps are even, since a tile of few rows waits on the latency of its multiply-adds.
template <int kLimit, class Body>
HWY_INLINE void in_steps(int64_t count, const Body& body) {
  for (int64_t first = 0; first < count;) {
    const int64_t left = count - first;
    const int64_t step = left <= kLimit ? left : std::min<int64_t>((left + 1) / 2, kLimit);
    with_constant<kLimit>(step, [&](auto size) JAGGED_INLINE { body(first, size); });
    first += step;
  }
}

// sums[m][n] = the sum over k of a[m * a_row + k * a_step] * b[k][n], with n across the lanes.
template <int kRows, int kVectors, Terms kTerms = Terms::floats>
struct Tile {
  template <class T>
  HWY_INLINE Tile(const float* a, int64_t a_row, int64_t a_step, Rows<const T> b, int64_t depth)
      : Tile(a, a_row, a_step, b, depth, []() JAGGED_INLINE {}) {}

  // Calls beside() at each step.
  template <class T, class Beside>
  HWY_INLINE Tile(const float* a, int64_t a_row, int64_t a_step, Rows<const T> b, int64_t depth,
                  Beside beside) {
    for_each([&](int, int, Vec& sum) JAGGED_INLINE { sum = splat(0); });
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      beside();
      // The shorter side is held, and the other passes through one register.
      constexpr bool kHoldsB = kVectors <= kRows;
      const auto of_a = [&](int m) JAGGED_INLINE { return splat(a[m * a_row + k * a_step]); };
      const auto of_b = [&](int v) JAGGED_INLINE { return load(b[k] + v * kLanes); };
      Vec held[std::min(kRows, kVectors)];
      unrolled<std::min(kRows, kVectors)>(
          [&](int i) JAGGED_INLINE { held[i] = kHoldsB ? of_b(i) : of_a(i); });
      unrolled<std::max(kRows, kVectors)>([&](int j) JAGGED_INLINE {
        const Vec passing = kHoldsB ? of_a(j) : in_register(of_b(j));
        unrolled<std::min(kRows, kVectors)>([&](int i) JAGGED_INLINE {
          Vec& sum = kHoldsB ? sums[j][i] : sums[i][j];
          sum = add_terms<kTerms>(passing, held[i], sum);
        });
      });
    }
  }

  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
    unrolled<kRows>([&](int m) JAGGED_INLINE {
      unrolled<kVectors>([&](int v) JAGGED_INLINE { body(m, v, sums[m][v]); });
    });
  }

  Vec sums[kRows][kVectors];
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
