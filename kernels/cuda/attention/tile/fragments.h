#pragma once

#include "kernels/cuda/attention/tile/task.h"
#include "kernels/cuda/shared_tile.h"

// A block's share of a tile, and how its matrices are spread over the threads' registers.
namespace jagged::kernels::cuda {

// kWarps warps hold kBands bands of 16 rows each, and take kKeys keys at a step. kBlocks blocks
// must fit a multiprocessor's registers.
template <class T, int kSizeLimit, int kWarpCount, int kBandCount, int kKeyCount, int kBlockCount,
          class VariantPolicy = PlainVariant>
struct BlockShape {
  using Element = T;
  using Variant = VariantPolicy;
  static constexpr int kSize = kSizeLimit;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kBands = kBandCount;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kThreads = kWarps * kLanes;

  // The warps of a wide head share their rows, and take 16 features each in turn.
  static constexpr bool kIsWide = kSize > kLargestWarpHead;
  static constexpr int kWarpsPerRow = kIsWide ? kWarps : 1;
  static constexpr int kWarpSize = kSize / kWarpsPerRow;
  static constexpr int kRows = kWarps / kWarpsPerRow * kBands * 16;
  static JAGGED_DEVICE int first_feature_of_warp() { return kIsWide ? warp_index() * 16 : 0; }
  // From there, of a column of the warp's outputs.
  static constexpr int feature_offset(int column) {
    return column / 16 * 16 * kWarpsPerRow + column % 16;
  }

  using Queries = SharedTile<T, kRows, kSize>;
  using Keys = SharedTile<T, kKeys, kSize>;

  // From one of a warp's bands to its next.
  static constexpr int kBandStride = kRows / kBands;
  static JAGGED_DEVICE int first_row_of_warp() { return kBandStride == 16 ? 0 : warp_index() * 16; }
  static JAGGED_DEVICE bool warp_has_rows(const Tile& tile) {
    return kBandStride == 16 || first_row_of_warp() < tile.rows;
  }

  // A thread has two rows in each band.
  static constexpr int kOwnRows = 2 * kBands;
  static JAGGED_DEVICE int own_row(int i) {
    return first_row_of_warp() + lane_index() / 4 + i / 2 * kBandStride + i % 2 * 8;
  }
};

// What every GPU since Ampere gives a block.
inline constexpr int kSharedBytesLimit = 99 << 10;

// A block's shared memory: the queries, the stages of keys and values, two tasks, and the parts of
// a wide head's scores.
template <class Shape>
struct SharedLayout {
  using Queries = typename Shape::Queries;
  using Keys = typename Shape::Keys;

  static constexpr int kStages =
      Shape::kIsWide && Queries::kBytes + 4 * Keys::kBytes > kSharedBytesLimit ? 1 : 2;
  static constexpr int kStagesOffset = Queries::kBytes;
  static constexpr int kTaskOffset = kStagesOffset + 2 * kStages * Keys::kBytes;
  static constexpr int kPartsOffset = kTaskOffset + 2 * Task::kBytes;
  static constexpr int kPartBytes = Shape::kRows * Shape::kKeys * int{sizeof(float)};
  static constexpr int kBytes = kPartsOffset + (Shape::kIsWide ? Shape::kWarps * kPartBytes : 0);

  static JAGGED_DEVICE Queries queries() { return {shared_memory()}; }
  static JAGGED_DEVICE Keys keys(int stage) {
    return {shared_memory() + kStagesOffset + 2 * stage * Keys::kBytes};
  }
  static JAGGED_DEVICE Keys values(int stage) { return {keys(stage).base + Keys::kBytes}; }
  static JAGGED_DEVICE Task first_task() { return Task(shared_memory() + kTaskOffset); }
  static JAGGED_DEVICE SharedAddress part(int warp) {
    return shared_memory() + kPartsOffset + warp * kPartBytes;
  }
};

// A thread's part of a float matrix, laid out as the tensor cores' accumulators are: of each eight
// columns in its rows it has two, and the three lanes beside it have the rest.
template <int kBands, int kColumns>
struct Fragment {
  static constexpr int kOwnRows = 2 * kBands;
  static constexpr int kOwnColumns = kColumns / 4;

  float pieces[kBands][kColumns / 8][4] = {};

  JAGGED_DEVICE float& at(int own_row, int own_column) {
    return pieces[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
  }
  static JAGGED_DEVICE int first_column() { return lane_index() % 4 * 2; }
  // From first_column().
  static constexpr int column_offset(int own_column) { return own_column / 2 * 8 + own_column % 2; }
  // Of an own row of the first band if kOfRow, and otherwise of an own column.
  template <bool kOfRow>
  static JAGGED_DEVICE int index_in_warp(int own) {
    return kOfRow ? lane_index() / 4 + 8 * own : first_column() + column_offset(own);
  }

  JAGGED_DEVICE float own_max(int own_row) {
    float max = at(own_row, 0);
    JAGGED_UNROLL
    for (int i = 1; i < kOwnColumns; ++i) max = larger(max, at(own_row, i));
    return max;
  }

  template <class Function>
  JAGGED_DEVICE void update_row(int own_row, const Function& function) {
    JAGGED_UNROLL
    for (int i = 0; i < kOwnColumns; ++i)
      at(own_row, i) = function(at(own_row, i), column_offset(i));
  }
};

template <class Shape>
using Scores = Fragment<Shape::kBands, Shape::kKeys>;
template <class Shape>
using Outputs = Fragment<Shape::kBands, Shape::kWarpSize>;

// Over the four lanes that share a row.
JAGGED_DEVICE float row_max(float x) {
  x = larger(x, shuffle_xor(x, 1));
  return larger(x, shuffle_xor(x, 2));
}
JAGGED_DEVICE float row_sum(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}

}  // namespace jagged::kernels::cuda
