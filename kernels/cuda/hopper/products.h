#pragma once

#include "kernels/cuda/attention/tile/products.h"
#include "kernels/cuda/hopper/platform.h"

namespace jagged::kernels::cuda {

// The two matrix products on Hopper, one band at a time. Each starts as a group of its own, and its
// registers may not be touched until that has been waited for.
template <class Shape>
struct WarpgroupProducts {
  using T = typename Shape::Element;

  template <class Register, int kPieces>
  static JAGGED_DEVICE void pin_all(Register (&registers)[kPieces][4]) {
    JAGGED_UNROLL
    for (int i = 0; i < 4 * kPieces; ++i) pin(registers[i / 4][i % 4]);
  }

  // `first_row` is that of the warpgroup's 64.
  static JAGGED_DEVICE void start_scores(float (&scores)[Shape::kKeys / 8][4],
                                         typename Shape::Queries queries, int first_row,
                                         typename Shape::Keys keys) {
    begin_products();
    start_product<T, Shape::kKeys>(scores, describe(queries, first_row, 0), describe(keys, 0, 0));
    JAGGED_UNROLL
    for (int chunk = 2; chunk < Shape::kSize / 8; chunk += 2) {
      start_adding_product<T, Shape::kKeys>(scores, describe(queries, first_row, chunk),
                                            describe(keys, 0, chunk));
    }
    commit_products();
  }

  static JAGGED_DEVICE void start_outputs(float (&outputs)[Shape::kSize / 8][4],
                                          const float (&weights)[Shape::kKeys / 8][4],
                                          typename Shape::Keys values) {
    constexpr int kColumns = Shape::kSize % 128 == 0 ? 128 : Shape::kSize % 64 == 0 ? 64 : 32;
    uint32_t packed[Shape::kKeys / 16][4];
    JAGGED_UNROLL
    for (int key = 0; key < Shape::kKeys; key += 16)
      pack_weights<T>(packed[key / 16], weights, key);
    pin_all(packed);
    pin_all(outputs);
    begin_products();
    JAGGED_UNROLL
    for (int key = 0; key < Shape::kKeys; key += 16) {
      JAGGED_UNROLL
      for (int chunk = 0; chunk < Shape::kSize / 8; chunk += kColumns / 8) {
        start_adding_product<T, kColumns>(outputs + chunk, packed[key / 16],
                                          describe(values, key, chunk));
      }
    }
    commit_products();
  }

 private:
  // A SharedTile's permutation is the one that the hardware calls 128-byte or 64-byte swizzling.
  // `row` is a multiple of 8.
  template <class Shared>
  static JAGGED_DEVICE uint64_t describe(Shared tile, int row, int chunk) {
    constexpr uint32_t kPanelStep = Shared::kPanelBytes / 16 << 16;
    constexpr uint64_t kEightRowStep = 8 * Shared::kPitch / 16;
    constexpr uint64_t kSwizzle = Shared::kPitch == 128 ? 1 : 2;
    const uint32_t offset = Shared::unpermuted(row, chunk) / 16 + chunk % Shared::kPanelChunks;
    return kSwizzle << 62 | kEightRowStep << 32 | (kPanelStep + tile.base / 16 + offset);
  }
};

}  // namespace jagged::kernels::cuda
