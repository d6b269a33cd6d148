#pragma once

#include <concepts>
#include <type_traits>

#include "kernels/cuda/attention/tile/fragments.h"

// The two matrix products: scores = queries * keys^T, and outputs += weights * values. For a wide
// head, a warp finds only its features' part of the scores.
namespace jagged::kernels::cuda {

// Weights for 16 keys from `first_key`, as a tensor core's left operand.
template <class T, int kKeys>
JAGGED_DEVICE void pack_weights(uint32_t (&packed)[4], const float (&band)[kKeys][4],
                                int first_key) {
  JAGGED_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float(&piece)[4] = band[first_key / 8 + i / 2];
    const int first = i % 2 * 2;
    packed[i] = pack<T>(piece[first], piece[first + 1]);
  }
}

// For 16-bit floats, on the tensor cores, each warp by itself.
template <class Shape>
class WarpProducts {
 public:
  JAGGED_DEVICE WarpProducts()
      : query_(Shape::first_row_of_warp() + lane_index() % 16, first_chunk() + lane_index() / 16),
        key_(lane_index() % 8 + lane_index() / 16 * 8, first_chunk() + lane_index() / 8 % 2),
        value_(lane_index() % 16, first_chunk() + lane_index() / 16) {}

  JAGGED_DEVICE void score(Scores<Shape>& scores, typename Shape::Queries queries,
                           typename Shape::Keys keys) const {
    const auto query_rows = queries.cursor(query_);
    const auto key_rows = keys.cursor(key_);
    JAGGED_UNROLL
    for (int chunk = 0; chunk < Shape::kSize / 8; chunk += 2 * Shape::kWarpsPerRow) {
      uint32_t left[Shape::kBands][4];
      JAGGED_UNROLL
      for (int band = 0; band < Shape::kBands; ++band) {
        load_matrices(left[band], query_rows.plus(band * Shape::kBandStride, chunk));
      }
      JAGGED_UNROLL
      for (int key = 0; key < Shape::kKeys; key += 16) {
        uint32_t right[4];
        load_matrices(right, key_rows.plus(key, chunk));
        multiply(scores, key / 8, left, right);
      }
    }
  }

  JAGGED_DEVICE void accumulate(Outputs<Shape>& outputs, const Scores<Shape>& weights,
                                typename Shape::Keys values) const {
    const auto value_rows = values.cursor(value_);
    JAGGED_UNROLL
    for (int key = 0; key < Shape::kKeys; key += 16) {
      uint32_t left[Shape::kBands][4];
      JAGGED_UNROLL
      for (int band = 0; band < Shape::kBands; ++band) {
        pack_weights<T>(left[band], weights.pieces[band], key);
      }
      JAGGED_UNROLL
      for (int chunk = 0; chunk < Shape::kWarpSize / 8; chunk += 2) {
        uint32_t right[4];
        load_matrices_transposed(right, value_rows.plus(key, chunk * Shape::kWarpsPerRow));
        multiply(outputs, chunk, left, right);
      }
    }
  }

 private:
  using T = typename Shape::Element;

  static JAGGED_DEVICE int first_chunk() { return Shape::first_feature_of_warp() / 8; }

  // Adds to the 16 columns from piece `first`.
  template <class Sums>
  static JAGGED_DEVICE void multiply(Sums& sums, int first,
                                     const uint32_t (&left)[Shape::kBands][4],
                                     const uint32_t (&right)[4]) {
    JAGGED_UNROLL
    for (int band = 0; band < Shape::kBands; ++band) {
      mma<T>(sums.pieces[band][first], left[band], right[0], right[1]);
      mma<T>(sums.pieces[band][first + 1], left[band], right[2], right[3]);
    }
  }

  // The rows that this lane names to ldmatrix.
  typename Shape::Queries::Place query_;
  typename Shape::Keys::Place key_;
  typename Shape::Keys::Place value_;
};

// For float32, by fused multiply-adds, since the tensor cores would round it to 11 bits.
template <class Shape>
struct FloatProducts {
  static JAGGED_DEVICE void score(Scores<Shape>& scores, typename Shape::Queries queries,
                                  typename Shape::Keys keys) {
    using Four = Vector<float, 4>;
    JAGGED_NO_UNROLL
    for (int chunk = Shape::kIsWide ? warp_index() : 0; chunk < Shape::kSize / 4;
         chunk += Shape::kWarpsPerRow) {
      const auto key_rows = keys.cursor(Scores<Shape>::first_column(), chunk);
      Four query[Shape::kOwnRows];
      JAGGED_UNROLL
      for (int row = 0; row < Shape::kOwnRows; ++row) {
        query[row] = load_shared<Four>(queries.cursor(Shape::own_row(row), chunk).address);
      }
      JAGGED_UNROLL
      for (int column = 0; column < Scores<Shape>::kOwnColumns; ++column) {
        const auto key = load_shared<Four>(key_rows.plus(Scores<Shape>::column_offset(column), 0));
        JAGGED_UNROLL
        for (int i = 0; i < 4 * Shape::kOwnRows; ++i) {
          float& sum = scores.at(i / 4, column);
          sum = fma(query[i / 4].elements[i % 4], key.elements[i % 4], sum);
        }
      }
    }
  }

  static JAGGED_DEVICE void accumulate(Outputs<Shape>& outputs, Scores<Shape>& weights,
                                       typename Shape::Keys values) {
    // The four lanes of a row take turns to hand round their weights.
    JAGGED_NO_UNROLL
    for (int turn = 0; turn < 4; ++turn) {
      const auto value_rows =
          values.element(2 * turn, Shape::first_feature_of_warp() + Outputs<Shape>::first_column());
      JAGGED_UNROLL
      for (int column = 0; column < Scores<Shape>::kOwnColumns; ++column) {
        float weight[Shape::kOwnRows];
        JAGGED_UNROLL
        for (int row = 0; row < Shape::kOwnRows; ++row) {
          weight[row] = shuffle(weights.at(row, column), lane_index() / 4 * 4 + turn);
        }
        JAGGED_UNROLL
        for (int pair = 0; pair < Shape::kWarpSize / 8; ++pair) {
          const auto value = load_shared<Vector<float, 2>>(value_rows.plus(
              Scores<Shape>::column_offset(column), Shape::feature_offset(8 * pair) / 4));
          JAGGED_UNROLL
          for (int i = 0; i < 2 * Shape::kOwnRows; ++i) {
            float& sum = outputs.at(i / 2, 2 * pair + i % 2);
            sum = fma(weight[i / 2], value.elements[i % 2], sum);
          }
        }
      }
    }
  }
};

template <class Shape>
using Products = std::conditional_t<std::same_as<typename Shape::Element, float>,
                                    FloatProducts<Shape>, WarpProducts<Shape>>;

}  // namespace jagged::kernels::cuda
