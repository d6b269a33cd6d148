// The two products for a few query rows. They use each key and value once, straight from memory,
// and prefetch as many bytes as they read, since a processor drops or stalls on a burst of
// requests.
#if defined(JAGGED_CPU_ATTENTION_STREAMING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_STREAMING_INL_H
#undef JAGGED_CPU_ATTENTION_STREAMING_INL_H
#else
#define JAGGED_CPU_ATTENTION_STREAMING_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "kernels/cpu/attention/next_block.h"
#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kMaxDots = kAccumulators * 2 / 3;

template <int kRows, class T>
HWY_INLINE void score_rows_by_dots(Product size, Rows<const float> queries, Rows<const T> keys,
                                   Rows<float> scores, NextBlock& next) {
  constexpr int kKeys = std::min(kMaxDots / kRows, 4);
  constexpr int kDots = kKeys * kRows;
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  for (int64_t first = 0; first < size.keys; first += kKeys) {
    // Past the end, the last key is scored again.
    const auto index = [&](int k) JAGGED_INLINE { return std::min(first + k, size.keys - 1); };
    const T* key[kKeys];
    unrolled<kKeys>([&](int k) JAGGED_INLINE { key[k] = keys[index(k)]; });
    Vec dots[kDots];
    unrolled<kDots>([&](int n) JAGGED_INLINE { dots[n] = splat(0); });
    const auto add = [&](int64_t i) JAGGED_INLINE {
      Vec features[kKeys];
      unrolled<kKeys>([&](int k) JAGGED_INLINE { features[k] = load(key[k] + i); });
      unrolled<kRows>([&](int row) JAGGED_INLINE {
        const Vec query = in_register(load(queries[row] + i));
        unrolled<kKeys>([&](int k) JAGGED_INLINE {
          dots[k * kRows + row] = hn::MulAdd(query, features[k], dots[k * kRows + row]);
        });
      });
    };

    Turns turns = next.in_place_of(keys.from(first), kKeys, size.features);
    uintptr_t ahead[kKeys];
    unrolled<kKeys>([&](int k) JAGGED_INLINE { ahead[k] = turns.next_row(); });
    int64_t i = 0;
    for (; i + kPerLine <= size.features; i += kPerLine) {
      unrolled<kKeys>([&](int k) JAGGED_INLINE { prefetch(ahead[k] + i * sizeof(T)); });
      unrolled<kPerLine / kLanes>([&](int v) JAGGED_INLINE { add(i + v * kLanes); });
    }
    if (i < size.features) {
      unrolled<kKeys>([&](int k) JAGGED_INLINE { prefetch(ahead[k] + i * sizeof(T)); });
    }
    for (; i < size.features; i += kLanes) add(i);

    float sums[kDots];
    unrolled<kDots / 4>([&](int n) JAGGED_INLINE {
      store_four_sums(dots[4 * n], dots[4 * n + 1], dots[4 * n + 2], dots[4 * n + 3], sums + 4 * n);
    });
    unrolled<kKeys>([&](int k) JAGGED_INLINE {
      std::memcpy(scores[index(k)], sums + int64_t{k} * kRows, kRows * sizeof(float));
    });
  }
}

// scores[key][row] = keys[key] . queries[row], with features across the lanes, in whole vectors.
template <class T>
HWY_NOINLINE void score_by_dots(Product size, Rows<const float> queries, Rows<const T> keys,
                                Rows<float> scores, NextBlock& next) {
  for (int64_t head = 0; head < size.heads; ++head) {
    const auto score = [&]<int kRows>(int64_t row) JAGGED_INLINE {
      const int64_t first = head * size.rows + row;
      score_rows_by_dots<kRows>(size, queries.from(first), keys.of_head(head),
                                scores.from(0, first), next);
    };
    // Three rows at the end are scored along with the one before them.
    int64_t row = 0;
    for (; size.rows >= 4 && row + 3 <= size.rows; row += 4) {
      score.template operator()<4>(std::min(row, size.rows - 4));
    }
    if (row + 2 <= size.rows) score.template operator()<2>(row);
    if (row < size.rows && size.rows % 2 == 1) score.template operator()<1>(size.rows - 1);
  }
}

// sums[row] = sums[row] * rescale[row] + the sum over keys of weights[key][row] * values[key].
template <class T>
HWY_NOINLINE void add_streamed_values(Product size, Rows<const float> weights, Rows<const T> values,
                                      const float* rescale, Rows<float> sums, NextBlock& next) {
  in_steps<kValueTileRows>(size.rows, [&](int64_t row, auto count) JAGGED_INLINE {
    constexpr int kRows = decltype(count)::value;
    // Even, so that a tile ends where a cache line does.
    constexpr int kLimit = std::min(kAccumulators / kRows / 2 * 2, 4);
    for (int64_t head = 0; head < size.heads; ++head) {
      const int64_t first = head * size.rows + row;
      for (int64_t i = 0; i < size.features; i += kLimit * kLanes) {
        with_constant<kLimit>((size.features - i) / kLanes, [&](auto vectors) JAGGED_INLINE {
          constexpr int kVectors = decltype(vectors)::value;
          constexpr int kLines = (kVectors * kLanes * sizeof(T) + kCacheLine - 1) / kCacheLine;
          const Rows<const T> from = values.of_head(head).from(0, i);
          Turns turns = next.in_place_of(from, size.keys, kVectors * kLanes);
          Tile<kRows, kVectors> tile(
              weights[0] + first, 1, weights.pitch, from, size.keys, [&]() JAGGED_INLINE {
                const uintptr_t ahead = turns.next_row();
                unrolled<kLines>([&](int n) JAGGED_INLINE { prefetch(ahead + n * kCacheLine); });
              });
          add_rescaled(tile, rescale + first, sums.from(first, i));
        });
      }
    }
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
