#pragma once

#include "kernels/cuda/attention/tile/loads.h"
#include "kernels/cuda/attention/tile/softmax.h"
#include "kernels/cuda/hopper/products.h"

namespace jagged::kernels::cuda {

// SteppedMainloop for Hopper. With two bands, one's softmax runs beside the other's products.
template <class Shape>
struct HopperMainloop {
  using Shared = SharedLayout<Shape>;
  using Products = WarpgroupProducts<Shape>;
  static_assert(Shape::kWarps == 4, "a block is one warpgroup");

  // The vote tells the compiler that the lanes agree, which keeps descriptors in uniform registers.
  static JAGGED_DEVICE bool is_first_warp() { return any_lane(warp_index() == 0); }

  static JAGGED_DEVICE void run(const Tile& tile, KeyValueReader<Shape>& reader,
                                OnlineSoftmax<Shape>& softmax, Outputs<Shape>& outputs) {
    JAGGED_NO_UNROLL
    for (int key = tile.key_begin, stage = 0; key < tile.key_end; key += Shape::kKeys, stage ^= 1) {
      wait_for_copies<0>();
      publish_to_products();
      sync_block();

      Scores<Shape> scores;
      JAGGED_UNROLL
      for (int band = 0; band < Shape::kBands; ++band) {
        Products::start_scores(scores.pieces[band], Shared::queries(), band * Shape::kBandStride,
                               Shared::keys(stage));
      }
      reader.load_next(stage ^ 1, tile.key_end - key - Shape::kKeys);
      JAGGED_UNROLL
      for (int band = 0; band < Shape::kBands; ++band) {
        // Only later bands' scores and earlier bands' outputs were started after these scores.
        wait_for_products<Shape::kBands - 1>();
        Products::pin_all(scores.pieces[band]);
        if (Shape::kBands > 1 || Shape::warp_has_rows(tile))
          softmax.update(Bands<1>{band}, scores, tile, key, outputs);
        Products::start_outputs(outputs.pieces[band], scores.pieces[band], Shared::values(stage));
      }
      wait_for_products<0>();
      JAGGED_UNROLL
      for (auto& band : outputs.pieces) Products::pin_all(band);
    }
    // The results go where the queries were, which the whole warpgroup has been reading.
    sync_block();
  }
};

}  // namespace jagged::kernels::cuda
