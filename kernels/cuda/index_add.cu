// Atomic additions would come in any order. So the ids are sorted, which keeps equal ones in their
// order, and one thread adds up a column of each run. A frequent id's run is cut into pieces, which
// other threads sum first.

#include "kernels/interface/indexing/index_add.h"

#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/scan.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int64_t kPieceRows = 128;

struct Adding {
  IndexAddArgs args;
  // An id that is no row becomes ids.rows.
  uint64_t* rows;
  int64_t* positions;
  uint64_t* sorted_rows;
  int64_t* sorted_positions;
  // [planes, windows, width]. A window is kPieceRows sorted ids, in which at most one piece starts
  // that is not its run's first.
  float* piece_sums;
  FaultLog faults;

  constexpr int64_t windows() const { return ceil_div(args.ids.count, kPieceRows); }
  constexpr float& piece_sum(int64_t plane, int64_t start, int64_t column) const {
    return piece_sums[(plane * windows() + start / kPieceRows) * args.width + column];
  }
  // Where the run that holds `first` ends, or else `limit`.
  JAGGED_DEVICE int64_t run_end(int64_t first, int64_t limit) const {
    return find_first(first + 1, std::min(limit, args.ids.count),
                      [&](int64_t i) { return sorted_rows[i] != sorted_rows[first]; });
  }
  // Adds the piece that starts at `first` to `sum`, and gives its end.
  JAGGED_DEVICE int64_t add_piece(float& sum, int64_t plane, int64_t first, int64_t column) const {
    const int64_t end = run_end(first, first + kPieceRows);
    for (int64_t i = first; i < end; ++i)
      sum += args.source_row(plane, sorted_positions[i])[column];
    return end;
  }
};

JAGGED_KERNEL(kLoopThreads, 1) void list_rows_kernel(JAGGED_PARAMETER Adding job) {
  const Ids& ids = job.args.ids;
  Fault fault;
  for (int64_t i = loop_thread(); i < ids.count; i += loop_threads()) {
    const bool is_row = ids.is_row(ids.row(i));
    if (!is_row && !fault) fault = ids.fault(i);
    job.rows[i] = is_row ? ids.row(i) : ids.rows;
    job.positions[i] = i;
  }
  report_for_warp(job.faults, fault);
}

JAGGED_KERNEL(kLoopThreads, 8) void sum_pieces_kernel(JAGGED_PARAMETER Adding job) {
  const IndexAddArgs& args = job.args;
  for (int64_t item = loop_thread(); item < args.planes * job.windows() * args.width;
       item += loop_threads()) {
    const int64_t column = item % args.width;
    const int64_t window = item / args.width % job.windows() * kPieceRows;
    const int64_t plane = item / args.width / job.windows();
    const uint64_t row = job.sorted_rows[window];
    const int64_t run = find_first(0, window, [&](int64_t i) { return job.sorted_rows[i] == row; });
    const int64_t first = run + ceil_div(window - run, kPieceRows) * kPieceRows;
    if (first == run || first >= args.ids.count || job.sorted_rows[first] != row) continue;
    float sum = 0;
    job.add_piece(sum, plane, first, column);
    job.piece_sum(plane, first, column) = sum;
  }
}

JAGGED_KERNEL(kLoopThreads, 8) void add_runs_kernel(JAGGED_PARAMETER Adding job) {
  const IndexAddArgs& args = job.args;
  const int64_t count = args.ids.count;
  for (int64_t item = loop_thread(); item < args.planes * count * args.width;
       item += loop_threads()) {
    const int64_t column = item % args.width;
    const int64_t first = item / args.width % count;
    const int64_t plane = item / args.width / count;
    const uint64_t row = job.sorted_rows[first];
    if (!args.ids.is_row(static_cast<int64_t>(row))) continue;
    if (first > 0 && job.sorted_rows[first - 1] == row) continue;
    float* to = args.sum_row(plane, static_cast<int64_t>(row)) + column;
    float sum = *to;
    if (job.add_piece(sum, plane, first, column) == first + kPieceRows) {
      const int64_t end = job.run_end(first, count);
      for (int64_t piece = first + kPieceRows; piece < end; piece += kPieceRows) {
        sum += job.piece_sum(plane, piece, column);
      }
    }
    *to = sum;
  }
}

}  // namespace

void index_add(const IndexAddArgs& args, Resources& resources) {
  const int64_t count = args.ids.count;
  if (count == 0) return;
  const Gpu& gpu = resources.gpu();
  const Scratch rows(resources, 2 * count * int64_t{sizeof(uint64_t)});
  const Scratch positions(resources, 2 * count * int64_t{sizeof(int64_t)});
  const int64_t pieces =
      count > kPieceRows ? args.planes * ceil_div(count, kPieceRows) * args.width : 0;
  const Scratch piece_sums(resources, pieces * int64_t{sizeof(float)});
  const Adding job{.args = args,
                   .rows = rows.as<uint64_t>(),
                   .positions = positions.as<int64_t>(),
                   .sorted_rows = rows.as<uint64_t>() + count,
                   .sorted_positions = positions.as<int64_t>() + count,
                   .piece_sums = piece_sums.as<float>(),
                   .faults = gpu.faults};
  launch_loop(list_rows_kernel, count, gpu, job);
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(args.ids.rows) | 1));
  run_cub(resources, "sort the indices", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, job.rows, job.sorted_rows, job.positions,
                                           job.sorted_positions, count, 0, bits, gpu.stream);
  });
  if (pieces > 0) launch_loop(sum_pieces_kernel, pieces, gpu, job);
  launch_loop(add_runs_kernel, args.planes * count * args.width, gpu, job);
}

}  // namespace jagged::kernels::cuda
