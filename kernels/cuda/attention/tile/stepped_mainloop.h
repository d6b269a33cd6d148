#pragma once

#include "kernels/cuda/attention/tile/loads.h"
#include "kernels/cuda/attention/tile/products.h"
#include "kernels/cuda/attention/tile/softmax.h"

namespace jagged::kernels::cuda {

// The loop over a tile's keys, a block at a step, while the next block loads.
template <class Shape>
struct SteppedMainloop {
  using Shared = SharedLayout<Shape>;

  static JAGGED_DEVICE bool is_first_warp() {
    return Shape::first_row_of_warp() == 0 && Shape::first_feature_of_warp() == 0;
  }

  // The queries and stage 0 have started to load.
  static JAGGED_DEVICE void run(const Tile& tile, KeyValueReader<Shape>& reader,
                                OnlineSoftmax<Shape>& softmax, Outputs<Shape>& outputs) {
    const Products<Shape> products;
    JAGGED_NO_UNROLL
    for (int key = tile.key_begin, next = 0, stage = 0; key < tile.key_end;
         key = next, stage ^= Shared::kStages - 1) {
      const bool is_whole = reader.is_whole(key);
      next = reader.seek(key + Shape::kKeys);
      // One barrier shows both that this stage has arrived and that the other is free.
      wait_for_copies<0>();
      sync_block();
      if constexpr (Shared::kStages == 2) reader.load_next(stage ^ 1, tile.key_end - next);
      if (!Shape::warp_has_rows(tile)) continue;

      Scores<Shape> scores;
      products.score(scores, Shared::queries(), Shared::keys(stage));
      if constexpr (Shape::kIsWide) add_parts(scores);
      softmax.update(Bands<Shape::kBands>{0}, scores, tile, key, outputs, is_whole);
      products.accumulate(outputs, scores, Shared::values(stage));
      if constexpr (Shared::kStages == 1) {
        sync_block();
        reader.load_next(0, tile.key_end - next);
      }
    }
  }

 private:
  // In one order, so that all warps have the same scores, and then the same softmax.
  static JAGGED_DEVICE void add_parts(Scores<Shape>& scores) {
    using Piece = Vector<float, 4>;
    const auto address = [](int warp, int piece) {
      return Shared::part(warp) + 16 * (piece * kLanes + lane_index());
    };
    JAGGED_UNROLL
    for (int piece = 0; piece < Shape::kKeys / 8; ++piece) {
      const float(&own)[4] = scores.pieces[0][piece];
      store_shared(address(warp_index(), piece), Piece{{own[0], own[1], own[2], own[3]}});
    }
    sync_block();
    scores = {};
    JAGGED_UNROLL
    for (int i = 0; i < Shape::kWarps * Shape::kKeys / 8; ++i) {
      const int piece = i / Shape::kWarps;
      const auto part = load_shared<Piece>(address(i % Shape::kWarps, piece));
      JAGGED_UNROLL
      for (int j = 0; j < 4; ++j) scores.pieces[0][piece][j] += part.elements[j];
    }
  }
};

}  // namespace jagged::kernels::cuda
