#pragma once

#include "kernels/cuda/attention/tile/softmax.h"

// From a warp's registers to global memory.
namespace jagged::kernels::cuda {

// True for one of the threads that share a row.
template <class Shape>
JAGGED_DEVICE bool has_first_feature() {
  return Shape::first_feature_of_warp() + Outputs<Shape>::first_column() == 0;
}

template <class Shape>
JAGGED_DEVICE void store_partial(const AttentionParameters& p, const Tile& tile, int kv_head,
                                 Outputs<Shape>& outputs, const OnlineSoftmax<Shape>& softmax) {
  using Pair = Vector<float, 2>;
  JAGGED_UNROLL
  for (int row = 0; row < Shape::kOwnRows; ++row) {
    const float sum = softmax.sum(row);
    if (Shape::own_row(row) >= tile.rows) continue;
    float* partial = p.partial(tile.partial + Shape::own_row(row), kv_head) +
                     Shape::first_feature_of_warp() + outputs.first_column();
    JAGGED_UNROLL
    for (int i = 0; i < outputs.kOwnColumns; i += 2) {
      *reinterpret_cast<Pair*>(partial + Shape::feature_offset(outputs.column_offset(i))) = {
          {outputs.at(row, i), outputs.at(row, i + 1)}};
    }
    if (has_first_feature<Shape>()) {
      *reinterpret_cast<Pair*>(partial + Shape::kSize) = {{softmax.shift(row), sum}};
    }
  }
}

// Puts this thread's part of its row `i`, times `factor`, in the warp's own rows of `staged`.
template <class Shape>
JAGGED_DEVICE void stage_row(Outputs<Shape>& outputs, int i, float factor,
                             typename Shape::Queries staged) {
  using T = typename Shape::Element;
  const auto cursor =
      staged.element(Shape::own_row(0), Shape::first_feature_of_warp() + outputs.first_column());
  JAGGED_UNROLL
  for (int column = 0; column < outputs.kOwnColumns; column += 2) {
    const float low = outputs.at(i, column) * factor;
    const float high = outputs.at(i, column + 1) * factor;
    const SharedAddress address =
        cursor.plus(i / 2 * Shape::kBandStride + i % 2 * 8,
                    Shape::feature_offset(outputs.column_offset(column)) / staged.kChunkElements);
    if constexpr (std::same_as<T, float>) {
      store_shared(address, Vector<float, 2>{{low, high}});
    } else {
      store_shared(address, pack<T>(low, high));
    }
  }
}

// Writes the log-sum-exp, and stages the finished rows.
template <class Shape>
JAGGED_DEVICE void finish_rows(const AttentionParameters& p, Task task, Outputs<Shape>& outputs,
                               const OnlineSoftmax<Shape>& softmax,
                               typename Shape::Queries staged) {
  const typename Shape::Variant variant(p.variant);
  const Tile tile = task.tile();
  JAGGED_UNROLL
  for (int i = 0; i < Shape::kOwnRows; ++i) {
    const int row = Shape::own_row(i);
    const Normaliser normaliser(softmax.shift(i), softmax.sum(i),
                                variant.sink(p.head_of(tile.first_row + row, task.kv_head())));
    if (p.operands[kLse].starts != nullptr && row < tile.rows && has_first_feature<Shape>()) {
      *reinterpret_cast<float*>(task.rows(p, kLse).at(row)) = normaliser.log_sum_exp();
    }
    stage_row<Shape>(outputs, i, variant.has_softmax() ? normaliser.factor() : 1, staged);
  }
}

// Going through shared memory lets neighbouring lanes write neighbouring chunks.
template <class Shape>
JAGGED_DEVICE void store_chunks(const Rows& rows, int count, typename Shape::Queries staged) {
  using Shared = typename Shape::Queries;
  using Owner = ChunkOwner<Shared, kLanes>;
  const Owner owner(lane_index());
  const int first_row = Shape::first_row_of_warp() + owner.row;
  const auto cursor = staged.cursor(first_row, owner.chunk);
  JAGGED_UNROLL
  for (int i = 0; i < Shape::kBands * 16; i += Owner::kRowsPerPass) {
    const int step = i / 16 * Shape::kBandStride + i % 16;
    std::byte* first = rows.at(first_row + step) + 16 * owner.chunk;
    JAGGED_UNROLL
    for (int panel = 0; panel < Shared::kPanels; ++panel) {
      const auto chunk = load_shared<Chunk>(cursor.plus(step, panel * Shared::kPanelChunks));
      if (first_row + step < count && owner.is_within(panel, rows.operand.size)) {
        *reinterpret_cast<Chunk*>(first + panel * Shared::kPitch) = chunk;
      }
    }
  }
}

// For an output that is not in chunks.
template <class Shape>
JAGGED_DEVICE void store_elements(const Rows& rows, int count, typename Shape::Queries staged) {
  using T = typename Shape::Element;
  JAGGED_NO_UNROLL
  for (int i = lane_index(); i < Shape::kBands * 16 * Shape::kSize; i += kLanes) {
    const int own = i / Shape::kSize;
    const int row = Shape::first_row_of_warp() + own / 16 * Shape::kBandStride + own % 16;
    const int column = i % Shape::kSize;
    if (row >= count || column >= rows.operand.size) continue;
    *reinterpret_cast<T*>(rows.at(row) + column * rows.operand.feature_stride) =
        load_shared<T>(staged.element(row, column).address);
  }
}

// Once the warp has finished with its queries. Only the warps of a wide head wait for each other.
template <class Shape>
JAGGED_DEVICE void store_results(const AttentionParameters& p, Task task,
                                 const OnlineSoftmax<Shape>& softmax, Outputs<Shape>& outputs) {
  const Tile tile = task.tile();
  if (!Shape::warp_has_rows(tile)) return;
  if (tile.partial != Tile::kWhole)
    return store_partial<Shape>(p, tile, task.kv_head(), outputs, softmax);
  const auto staged = SharedLayout<Shape>::queries();
  sync_warp();
  finish_rows<Shape>(p, task, outputs, softmax, staged);
  if constexpr (Shape::kIsWide) {
    sync_block();
    if (warp_index() != 0) return;
  } else {
    sync_warp();
  }
  const Rows rows = task.rows(p, kOutput);
  if (rows.operand.in_chunks) return store_chunks<Shape>(rows, tile.rows, staged);
  store_elements<Shape>(rows, tile.rows, staged);
}

}  // namespace jagged::kernels::cuda
