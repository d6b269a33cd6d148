// The matrix products of attention, on tiles that stay in registers.
#if defined(JAGGED_CPU_ATTENTION_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#undef JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#else
#define JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
inline constexpr int kAccumulators = 24;  // of 32 registers
#else
inline constexpr int kAccumulators = 12;  // of 16
#endif

// Query rows per tile of the wide kernel.
inline constexpr int kTileVectors = 3;
inline constexpr int64_t kTileRows = kTileVectors * kLanes;

// A matrix whose rows are contiguous.
template <class T>
struct Rows {
  T* data;
  int64_t pitch;

  T* operator[](int64_t row) const { return data + row * pitch; }
  Rows from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, pitch}; }
};

// Calls body(std::integral_constant<int, count>{}), for a count from 1 to kMost.
template <int kMost, class Body>
HWY_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(std::integral_constant<int, kMost>{});
}

// Covers 0 to `count` with calls of body(first, size), where size is a constant up to kMost. The
// last two steps are even, since a tile of few rows waits on the latency of its multiply-adds.
template <int kMost, class Body>
HWY_INLINE void in_steps(int64_t count, const Body& body) {
  for (int64_t first = 0; first < count;) {
    const int64_t left = count - first;
    const int64_t step = left <= kMost ? left : std::min<int64_t>((left + 1) / 2, kMost);
    with_constant<kMost>(step, [&](auto size) HWY_ATTR { body(first, size); });
    first += step;
  }
}

// tile[m][n] = the sum over k of a[m * a_row + k * a_step] * b[k][n], with n across the lanes.
template <int kRows, int kVectors>
struct Tile {
  template <class T>
  HWY_INLINE Tile(const float* a, int64_t a_row, int64_t a_step, Rows<const T> b, int64_t depth) {
    for_each([&](int, int, Vec& sum) HWY_ATTR { sum = hn::Zero(kFloats); });
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      Vec row[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) row[v] = load(b[k] + v * kLanes);
      for_each([&](int m, int v, Vec& sum)
                   HWY_ATTR { sum = hn::MulAdd(splat(a[m * a_row + k * a_step]), row[v], sum); });
    }
  }

  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
#pragma GCC unroll 24
    for (int m = 0; m < kRows; ++m) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) body(m, v, sums[m][v]);
    }
  }

  Vec sums[kRows][kVectors];
};

// scores[key][row] = keys[key] . query row, for one tile of queries stored as [feature][row]. With
// rows across the lanes, neither this nor the softmax needs a horizontal sum.
HWY_NOINLINE inline void score_tile(const float* queries, int64_t rows, Rows<const float> keys,
                                    int64_t key_count, int64_t head_size, float* scores) {
  with_constant<kTileVectors>(whole_vectors(rows) / kLanes, [&](auto vectors) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    in_steps<std::min(kAccumulators / kVectors, 8)>(
        key_count, [&](int64_t key, auto count) HWY_ATTR {
          Tile<decltype(count)::value, kVectors> tile(
              keys[key], keys.pitch, 1, Rows<const float>{queries, kTileRows}, head_size);
          tile.for_each([&](int m, int v, Vec& sum)
                            HWY_ATTR { store(sum, scores + (key + m) * kTileRows + v * kLanes); });
        });
  });
}

// The same scores for kRows queries stored as rows, with features across the lanes. `size` is a
// whole number of vectors.
template <int kRows, class T>
HWY_INLINE void score_by_dots(Rows<const float> queries, Rows<const T> keys, int64_t key_count,
                              int64_t size, Rows<float> scores) {
  constexpr int kDots = 8;
  constexpr int kKeys = kDots / kRows;
  for (int64_t first = 0; first < key_count; first += kKeys) {
    // Past the end, the last key is scored again.
    const auto key = [&](int k) { return std::min(first + k, key_count - 1); };
    Vec dots[kDots];
    for (Vec& dot : dots) dot = hn::Zero(kFloats);
    for (int64_t i = 0; i < size; i += kLanes) {
#pragma GCC unroll 8
      for (int n = 0; n < kDots; ++n) {
        dots[n] = hn::MulAdd(load(queries[n % kRows] + i), load(keys[key(n / kRows)] + i), dots[n]);
      }
    }
    float sums[kDots];
    store_four_sums(dots[0], dots[1], dots[2], dots[3], sums);
    store_four_sums(dots[4], dots[5], dots[6], dots[7], sums + 4);
#pragma GCC unroll 8
    for (int k = 0; k < kKeys; ++k) std::copy_n(sums + k * kRows, kRows, scores[key(k)]);
  }
}

template <class T>
HWY_NOINLINE void score_rows(Rows<const float> queries, int64_t rows, Rows<const T> keys,
                             int64_t key_count, int64_t size, Rows<float> scores) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    score_by_dots<4>(queries.from(row), keys, key_count, size, scores.from(0, row));
  }
  if (row + 2 <= rows) {
    score_by_dots<2>(queries.from(row), keys, key_count, size, scores.from(0, row));
    row += 2;
  }
  if (row < rows) score_by_dots<1>(queries.from(row), keys, key_count, size, scores.from(0, row));
}

// sums[row] = sums[row] * rescale[row] + the sum over keys of weights[key][row] * values[key]. With
// null `rescale`, the old sums are not read. `size` is a whole number of vectors.
template <class T>
HWY_NOINLINE void add_weighted_values(Rows<const float> weights, int64_t rows, Rows<const T> values,
                                      int64_t key_count, int64_t size, const float* rescale,
                                      Rows<float> sums) {
  constexpr int kMostRows = 6;
  constexpr int64_t kMostVectors = kAccumulators / kMostRows;
  for (int64_t i = 0; i < size; i += kMostVectors * kLanes) {
    with_constant<kMostVectors>((size - i) / kLanes, [&](auto vectors) HWY_ATTR {
      in_steps<kMostRows>(rows, [&](int64_t row, auto count) HWY_ATTR {
        Tile<decltype(count)::value, decltype(vectors)::value> tile(
            weights[0] + row, 1, weights.pitch, values.from(0, i), key_count);
        const Rows<float> to = sums.from(row, i);
        if (rescale != nullptr) {
          tile.for_each([&](int m, int v, Vec& sum) HWY_ATTR {
            sum = hn::MulAdd(load(to[m] + v * kLanes), splat(rescale[row + m]), sum);
          });
        }
        tile.for_each([&](int m, int v, Vec& sum) HWY_ATTR { store(sum, to[m] + v * kLanes); });
      });
    });
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
