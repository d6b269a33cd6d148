// The two matrix products of attention, for many query rows.
#if defined(JAGGED_CPU_ATTENTION_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#undef JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#else
#define JAGGED_CPU_ATTENTION_PRODUCTS_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/attention/lookahead.h"
#include "kernels/cpu/attention/read_ahead.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Query rows per tile, where they lie across the lanes.
inline constexpr int kTileVectors = 3;
inline constexpr int64_t kTileRows = kTileVectors * kLanes;

// The sizes of a product, for each of `heads` KV heads.
struct Product {
  int64_t heads;
  int64_t rows;
  int64_t keys;
  int64_t features;
  Staircase stairs = {};
  // Of sums of pairs. Queries of floats are scaled beforehand, but pairs would then be rounded.
  float scale = 1;

  int64_t keys_of_row(int64_t row) const {
    if (stairs.steps == nullptr) return keys;
    return std::clamp<int64_t>(stairs.steps[row] + stairs.shift, 0, keys);
  }
};

// `Ahead` is a Lookahead or a ReadAhead.
template <int kVectors, Terms kTerms, class Ahead>
HWY_INLINE void score_vectors(Product size, Rows<const float> queries, Rows<const float> keys,
                              Rows<float> scores, Ahead& ahead) {
  constexpr int kMaxKeys = std::min(kAccumulators / kVectors, 8);
  in_steps<kMaxKeys>(size.keys, [&](int64_t key, auto count) JAGGED_INLINE {
    for (int64_t head = 0; head < size.heads; ++head) {
      const Rows<const float> columns{queries.of_head(head).data, kTileRows};
      Tile<decltype(count)::value, kVectors, kTerms> tile(keys.of_head(head)[key], keys.pitch, 1,
                                                          columns, size.features,
                                                          ahead.during(size.features));
      if constexpr (kTerms == Terms::pairs) {
        tile.for_each([&](int, int, Vec& sum)
                          JAGGED_INLINE { sum = hn::Mul(sum, splat(size.scale)); });
      }
      const Rows<float> to = scores.of_head(head).from(key);
      tile.for_each([&](int m, int v, Vec& sum) JAGGED_INLINE { store(sum, to[m] + v * kLanes); });
    }
  });
}

// scores[key][row] = keys[key] . query row, for one tile of queries stored as [feature][row]. With
// rows across the lanes, neither this nor the softmax needs a horizontal sum. Scores that the mask
// will hide may be left unset.
template <Terms kTerms = Terms::floats, class Ahead>
HWY_NOINLINE void score_across_lanes(Product size, Rows<const float> queries,
                                     Rows<const float> keys, Rows<float> scores, Ahead& ahead) {
  // Fewer keys than this do not fill a narrower tile.
  constexpr int64_t kMinStep = 6;
  const int64_t last = size.keys_of_row(size.rows - 1);
  for (int64_t row = 0, key = 0; key < last; row += kLanes) {
    int64_t end = size.keys_of_row(std::min(row + kLanes, size.rows) - 1);
    if (last - end < kMinStep) end = last;
    const Product step{size.heads, size.rows - row, end - key, size.features, {}, size.scale};
    with_constant<kTileVectors>(whole_vectors(step.rows) / kLanes, [&](auto vectors) JAGGED_INLINE {
      score_vectors<decltype(vectors)::value, kTerms>(step, queries.from(0, row), keys.from(key),
                                                      scores.from(key, row), ahead);
    });
    key = end;
  }
}

inline constexpr int kValueTileRows = 6;
inline constexpr int kValueTileVectors = kAccumulators / kValueTileRows;

// Calls sink(head, first row, first feature, tile) with the sums over keys of weights[key][row] *
// values[key]. Features lie across the lanes, in whole vectors.
template <class Ahead, class Sink>
HWY_INLINE void weigh_values(Product size, Rows<const float> weights, Rows<const float> values,
                             Ahead& ahead, const Sink& sink) {
  for (int64_t i = 0; i < size.features; i += kValueTileVectors * kLanes) {
    with_constant<kValueTileVectors>((size.features - i) / kLanes, [&](auto vectors) JAGGED_INLINE {
      in_steps<kValueTileRows>(size.rows, [&](int64_t row, auto count) JAGGED_INLINE {
        const int64_t keys = size.keys_of_row(row + count - 1);
        for (int64_t head = 0; head < size.heads; ++head) {
          Tile<decltype(count)::value, decltype(vectors)::value> tile(
              weights.of_head(head)[0] + row, 1, weights.pitch, values.of_head(head).from(0, i),
              keys, ahead.during(keys));
          sink(head, row, i, tile);
        }
      });
    });
  }
}

// sums[row] = sums[row] * rescale[row] + the tile's row. With null `rescale`, the old sums are not
// read.
template <class Tile>
HWY_INLINE void add_rescaled(Tile& tile, const float* rescale, Rows<float> sums) {
  if (rescale != nullptr) {
    tile.for_each([&](int m, int v, Vec& sum) JAGGED_INLINE {
      sum = hn::MulAdd(load(sums[m] + v * kLanes), splat(rescale[m]), sum);
    });
  }
  tile.for_each([&](int m, int v, Vec& sum) JAGGED_INLINE { store(sum, sums[m] + v * kLanes); });
}

// The same for one head's weighted values.
template <class Ahead>
HWY_NOINLINE void add_weighted_values(Product size, Rows<const float> weights,
                                      Rows<const float> values, const float* rescale,
                                      Rows<float> sums, Ahead& ahead) {
  size.heads = 1;
  weigh_values(
      size, weights, values, ahead, [&](int64_t, int64_t row, int64_t i, auto& tile) JAGGED_INLINE {
        add_rescaled(tile, rescale == nullptr ? nullptr : rescale + row, sums.from(row, i));
      });
}

// About how many tiles the products take, which is how often they step the lookahead.
inline int64_t lane_tiles(Product size) {
  return size.heads * (whole_vectors(size.rows) / kLanes * size.keys + kAccumulators - 1) /
         kAccumulators;
}
inline int64_t value_tiles(Product size) {
  return size.heads * ((size.rows + kValueTileRows - 1) / kValueTileRows) *
         ((size.features + kValueTileVectors * kLanes - 1) / (kValueTileVectors * kLanes));
}

// About how many steps the inner loops of both products take.
inline int64_t inner_steps(Product scores, int64_t value_size) {
  return lane_tiles(scores) * scores.features +
         value_tiles({scores.heads, scores.rows, 0, value_size}) * scores.keys;
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
