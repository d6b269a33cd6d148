#pragma once

#include "kernels/cuda/attention/normaliser.h"
#include "kernels/cuda/attention/tile/fragments.h"

namespace jagged::kernels::cuda {

// Some of a warp's bands of 16 rows.
template <int kCount>
struct Bands {
  int first;
};

// Turns products into weights, block of keys by block, and keeps each row's sum of them.
//
// A row's weights are 2^(logit - shift). The shift is a largest logit so far, raised only once some
// logit passes it by kHeadroom, so that most blocks leave the outputs as they are. A variant
// without a softmax uses neither the shifts nor the sums.
template <class Shape>
class OnlineSoftmax {
 public:
  JAGGED_DEVICE OnlineSoftmax(const AttentionParameters& p, Task task) : p_(p), task_(task) {
    JAGGED_UNROLL
    for (float& shift : shift_) shift = kLowest;
  }

  // For some bands and the keys from `first_key`. It may scale the bands' outputs. The usual block
  // meets two branches, however many bands there are. `is_whole` says that no range hides a key.
  template <int kCount>
  JAGGED_DEVICE void update(Bands<kCount> bands, Scores<Shape>& scores, const Tile& tile,
                            int first_key, Outputs<Shape>& outputs, bool is_whole = true) {
    const bool has_late = first_key + Shape::kKeys > tile.unmasked_end;
    const bool has_early = first_key < tile.unmasked_begin;
    if (!p_.is_plain || has_late || has_early || !is_whole) {
      if (!p_.is_plain) apply_options(bands, scores, first_key);
      if constexpr (Variant::kIsGeneral) {
        if (variant().has_biases() || !is_whole) add_biases(scores, tile, first_key, is_whole);
      }
      if (has_late) mask_late_keys(bands, scores, first_key);
      if (has_early) mask_early_keys(bands, scores, first_key);
      if (!variant().has_softmax()) {
        return for_rows(bands, [&](int row) {
          scores.update_row(row, [](float x, int) { return Silu(x).weight(); });
        });
      }
    }

    // The logits are the scores times this.
    float factor = p_.plain_factor;
    float max[Shape::kOwnRows];
    bool must_shift = false;
    for_rows(bands, [&](int row) {
      max[row] = scores.own_max(row);
      must_shift |= fma(max[row], factor, -shift_[row]) > kHeadroom || is_huge(row);
    });
    if (any_lane(must_shift)) raise_shifts(bands, max, scores, factor, outputs);

    for_rows(bands, [&](int row) {
      scores.update_row(row, [&](float x, int) {
        const float weight = exp2(fma(x, factor, -shift_[row]));
        sum_[row] += weight;
        return weight;
      });
    });
  }

  JAGGED_DEVICE float shift(int own_row) const { return shift_[own_row]; }
  // All lanes call this together.
  JAGGED_DEVICE float sum(int own_row) const { return row_sum(sum_[own_row]); }

 private:
  using Variant = typename Shape::Variant;

  // Weights of up to 2^8 are far from float16's limit.
  static constexpr float kHeadroom = 8;

  template <int kCount, class Function>
  static JAGGED_DEVICE void for_rows(Bands<kCount> bands, const Function& function) {
    JAGGED_UNROLL
    for (int row = 0; row < 2 * kCount; ++row) function(2 * bands.first + row);
  }

  JAGGED_DEVICE Variant variant() const { return Variant(p_.variant); }

  // Here an fma's unrounded product would stray too far from the rounded shift.
  JAGGED_DEVICE bool is_huge(int row) const { return absolute(shift_[row]) > 0x1p20F; }

  JAGGED_DEVICE void raise_shifts(auto bands, const float (&max)[Shape::kOwnRows],
                                  Scores<Shape>& scores, float& factor, Outputs<Shape>& outputs) {
    bool has_huge = false;
    for_rows(bands, [&](int row) {
      const float shift = larger(row_max(max[row] * factor), shift_[row]);
      const float shrink = exp2(shift_[row] - shift);
      shift_[row] = shift;
      has_huge |= is_huge(row);
      sum_[row] *= shrink;
      outputs.update_row(row, [&](float x, int) { return x * shrink; });
    });
    if (!any_lane(has_huge)) return;
    for_rows(bands,
             [&](int row) { scores.update_row(row, [&](float x, int) { return x * factor; }); });
    factor = 1;
  }

  // A row's position, counted from this lane's first key of the block.
  JAGGED_DEVICE int position(const Tile& tile, int row, int first_key) const {
    return tile.first_position +
           static_cast<int>(p_.group.divide(tile.first_row + Shape::own_row(row))) - first_key -
           Scores<Shape>::first_column();
  }

  JAGGED_DEVICE void apply_options(auto bands, Scores<Shape>& scores, int first_key) const {
    const Tile tile = task_.tile();
    for_rows(bands, [&](int row) {
      if (variant().has_softcap()) {
        scores.update_row(row, [&](float x, int) { return variant().capped(x); });
      }
      const int64_t head = p_.head_of(tile.first_row + Shape::own_row(row), task_.kv_head());
      const float slope = variant().slope(head);
      const auto own = static_cast<float>(position(tile, row, first_key));
      scores.update_row(row, [&](float x, int column) {
        return variant().logit(x, slope, absolute(own - static_cast<float>(column)));
      });
    });
  }

  // If the scores are still products, there is no bias but -inf.
  JAGGED_DEVICE void add_biases(Scores<Shape>& scores, const Tile& tile, int first_key,
                                bool is_whole) const {
    Scores<Shape> biases;
    variant().template find_biases<true>(biases, task_.query_rows(p_),
                                         tile.first_row + Shape::first_row_of_warp(), first_key,
                                         is_whole);
    JAGGED_UNROLL
    for (int i = 0; i < 2 * scores.kOwnColumns; ++i) {
      float& score = scores.at(i % 2, i / 2);
      score = Variant::biased(score, biases.at(i % 2, i / 2));
    }
  }

  JAGGED_DEVICE void mask_late_keys(auto bands, Scores<Shape>& scores, int first_key) const {
    const Tile tile = task_.tile();
    const int keys = tile.key_end - first_key - scores.first_column();
    for_rows(bands, [&](int row) {
      const int end = std::min(variant().last_in_window(position(tile, row, first_key)) + 1, keys);
      scores.update_row(row,
                        [&](float x, int column) { return column < end ? x : kMinusInfinity; });
    });
  }

  JAGGED_DEVICE void mask_early_keys(auto bands, Scores<Shape>& scores, int first_key) const {
    const Tile tile = task_.tile();
    for_rows(bands, [&](int row) {
      const int begin = variant().first_in_window(position(tile, row, first_key));
      scores.update_row(row,
                        [&](float x, int column) { return column >= begin ? x : kMinusInfinity; });
    });
  }

  const AttentionParameters& p_;
  const Task task_;
  float shift_[Shape::kOwnRows];
  // Of this lane's columns only.
  float sum_[Shape::kOwnRows] = {};
};

}  // namespace jagged::kernels::cuda
