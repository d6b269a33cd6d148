#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/reductions/quad.h"
#include "kernels/interface/reductions/segments.h"

// How segments are dealt to threads. A team, which is a warp or a part of one, takes one chunk of
// one segment, in one strip of columns. Each of its lanes takes four adjacent elements at a time:
// four columns, or four rows if the width is 1.
namespace jagged::kernels::cuda {

// One lane's part. A lane without work has no rows and no columns, and still joins in shuffles.
struct Share {
  int64_t segment = 0;
  int64_t chunk = 0;
  // The whole segment's.
  int64_t length = 0;
  int64_t rows_before = 0;
  // The team's.
  Span rows = {};
  // The lane's.
  int64_t column = 0;
  int columns = 0;
  int row_lane = 0;

  constexpr bool is_whole() const { return rows.size() == length; }
  // Whether this lane speaks for the team in its columns.
  constexpr bool leads() const { return row_lane == 0; }
};

struct Teams {
  Segments x;
  CapacityGuard guard;
  // Powers of two, whose product is a team's size. Lanes step through the columns first.
  int column_lanes = 1;
  int row_lanes = kLanes;
  int lane_columns = kQuad;
  Chunking chunking = {};

  constexpr bool is_run() const { return x.width == 1; }
  constexpr bool splits() const { return chunking.splits(x); }
  constexpr int size() const { return column_lanes * row_lanes; }
  constexpr int64_t strips() const {
    return ceil_div(x.width, int64_t{column_lanes} * lane_columns);
  }
  // Each segment's first chunk, then whatever later chunk starts in each window of packed rows.
  constexpr int64_t chunks() const {
    return x.count + (splits() ? ceil_div(x.row_bound(), chunking.rows) : 0);
  }

  // Partial results are an array [slots, width].
  constexpr int64_t partials() const { return chunking.slots(x) * x.width; }
  constexpr int64_t partial(const Share& share, int64_t chunk) const {
    return chunking.slot(share.rows_before, chunk) * x.width + share.column;
  }
  // In a packed result of x's shape.
  constexpr int64_t result_offset(const Share& share, int64_t row) const {
    return (share.rows_before + row) * x.width + share.column;
  }

  // `lane` counts within the team. An item past the last gives no work.
  JAGGED_DEVICE Share locate(int64_t item, int lane) const {
    Share share{.segment = strips() == 1 ? item : item / strips(), .row_lane = lane / column_lanes};
    const Share idle{.row_lane = share.row_lane};
    const int64_t strip = item - share.segment * strips();
    if (share.segment >= x.count) {
      if (share.segment >= chunks()) return idle;
      // A later chunk that starts in a window is of the segment in which the window starts.
      const int64_t window = (share.segment - x.count) * chunking.rows;
      share.segment = x.kind == Segments::Kind::sequences
                          ? sequence_of(x.batch.packed_offsets, window, 0, x.count - 1)
                          : window / x.length;
      share.chunk = ceil_div(window - x.rows_before(share.segment), chunking.rows);
      if (share.chunk == 0 || share.chunk * chunking.rows >= x.length_of(share.segment))
        return idle;
    }
    share.length = x.length_of(share.segment);
    share.rows_before = x.rows_before(share.segment);
    const int64_t first_row = share.chunk * chunking.rows;
    share.rows = {first_row, std::min(first_row + chunking.rows, share.length)};
    share.column = (strip * column_lanes + lane % column_lanes) * lane_columns;
    share.columns = static_cast<int>(std::clamp<int64_t>(x.width - share.column, 0, lane_columns));
    return share;
  }

  // Calls body(share), on all lanes of a warp together.
  template <class Body>
  JAGGED_DEVICE void for_each_share(const Body& body) const {
    if (!guard.passes()) return;
    const int64_t items = chunks() * strips();
    const int64_t step = loop_threads() / size();
    for (int64_t first = (loop_thread() - lane_index()) / size(); first < items; first += step) {
      body(locate(first + lane_index() / size(), lane_index() % size()));
    }
  }
  // The same for the first chunks of split segments, whose teams are whole warps.
  template <class Body>
  JAGGED_DEVICE void for_each_split(const Body& body) const {
    if (!guard.passes()) return;
    const int64_t items = x.count * strips();
    for (int64_t item = loop_thread() / kLanes; item < items; item += loop_threads() / kLanes) {
      const Share share = locate(item, lane_index());
      if (!share.is_whole()) body(share);
    }
  }

  int64_t threads() const { return chunks() * strips() * size(); }
  int64_t split_threads() const { return x.count * strips() * kLanes; }
  // Even without work, the guard may have a fault to report.
  bool is_idle() const { return threads() == 0 && !guard.is_needed(); }
};

inline CapacityGuard guard_of(const Segments& x, const Gpu& gpu) {
  CapacityGuard guard(gpu.faults);
  if (x.kind == Segments::Kind::dense) return guard;
  const Tokens tokens{.rows = {}, .starts = x.starts, .unchecked_capacity = x.unchecked_capacity};
  guard.add(x.batch, {&tokens});
  return guard;
}

inline Teams teams_for(const Segments& x, const Gpu& gpu) {
  constexpr int64_t kStepsPerChunk = 64;
  const auto lanes_for = [](int64_t count, int most) {
    return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
  };
  const int column_lanes = lanes_for(ceil_div(x.width, kQuad), kLanes);
  const int most_row_lanes = kLanes / column_lanes;
  const int64_t lane_rows = x.width == 1 ? kQuad : 1;
  // A team shrinks only by lanes that would have had no row, so no sum changes its order.
  return {.x = x,
          .guard = guard_of(x, gpu),
          .column_lanes = column_lanes,
          .row_lanes = lanes_for(ceil_div(x.length, lane_rows), most_row_lanes),
          .chunking = {kStepsPerChunk * most_row_lanes * lane_rows}};
}

}  // namespace jagged::kernels::cuda
