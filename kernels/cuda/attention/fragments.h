#pragma once

#include "kernels/cuda/attention/task.h"
#include "kernels/cuda/shared_tile.h"

// A block's share of a tile, and how its matrices are spread over the threads' registers.
namespace jagged::kernels::cuda {

// kWarps warps hold kBands bands of 16 rows each, and take kKeys keys at a step. kBlocks blocks
// must fit a multiprocessor's registers.
template <class T, int kSizeLimit, int kWarpCount, int kBandCount, int kKeyCount, int kBlockCount>
struct BlockShape {
  using Element = T;
  static constexpr int kSize = kSizeLimit;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kBands = kBandCount;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kRows = kWarps * kBands * 16;

  using Queries = SharedTile<T, kRows, kSize>;
  using Keys = SharedTile<T, kKeys, kSize>;

  // From one of a warp's bands to its next.
  static constexpr int kBandStride = kWarps * 16;
  static JAGGED_DEVICE int first_row_of_warp() { return kWarps == 1 ? 0 : warp_index() * 16; }
  static JAGGED_DEVICE bool warp_has_rows(const Tile& tile) {
    return kWarps == 1 || first_row_of_warp() < tile.rows;
  }

  // A thread has two rows in each band.
  static constexpr int kOwnRows = 2 * kBands;
  static JAGGED_DEVICE int own_row(int i) {
    return first_row_of_warp() + lane_index() / 4 + i / 2 * kBandStride + i % 2 * 8;
  }
};

// A block's shared memory: the queries, two stages of keys and values, and two tasks.
template <class Shape>
struct SharedLayout {
  using Queries = typename Shape::Queries;
  using Keys = typename Shape::Keys;

  static constexpr int kStagesOffset = Queries::kBytes;
  static constexpr int kTaskOffset = kStagesOffset + 4 * Keys::kBytes;
  static constexpr int kBytes = kTaskOffset + 2 * Task::kBytes;

  static JAGGED_DEVICE Queries queries() { return {shared_memory()}; }
  static JAGGED_DEVICE Keys keys(int stage) {
    return {shared_memory() + kStagesOffset + 2 * stage * Keys::kBytes};
  }
  static JAGGED_DEVICE Keys values(int stage) { return {keys(stage).base + Keys::kBytes}; }
  static JAGGED_DEVICE Task first_task() { return Task(shared_memory() + kTaskOffset); }
};

// A thread's part of a float matrix, laid out as the tensor cores' accumulators are: of each eight
// columns in its rows it has two, and the three lanes beside it have the rest.
template <int kBands, int kColumns>
struct Fragment {
  static constexpr int kOwnColumns = kColumns / 4;

  float pieces[kBands][kColumns / 8][4] = {};

  JAGGED_DEVICE float& at(int own_row, int own_column) {
    return pieces[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
  }
  static JAGGED_DEVICE int first_column() { return lane_index() % 4 * 2; }
  // From first_column().
  static constexpr int column_offset(int own_column) { return own_column / 2 * 8 + own_column % 2; }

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
using Outputs = Fragment<Shape::kBands, Shape::kSize>;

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
