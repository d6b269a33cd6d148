// Atomic additions would come in any order. So the ids are sorted, which keeps equal ones in their
// order, and one thread adds up a column of each run.

#include "kernels/index_add.h"

#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/scan.h"

namespace jagged::kernels::cuda {
namespace {

struct Adding {
  IndexAddArgs args;
  // An id that is no row becomes ids.rows.
  uint64_t* rows;
  int64_t* places;
  uint64_t* sorted_rows;
  int64_t* sorted_places;
  FaultLog faults;
};

JAGGED_KERNEL(kLoopThreads, 1) void list_rows_kernel(JAGGED_PARAMETER Adding job) {
  const Ids& ids = job.args.ids;
  Fault fault;
  for (int64_t i = loop_thread(); i < ids.count; i += loop_threads()) {
    const bool is_row = ids.is_row(ids.row(i));
    if (!is_row && !fault) fault = ids.fault(i);
    job.rows[i] = is_row ? ids.row(i) : ids.rows;
    job.places[i] = i;
  }
  report_for_warp(job.faults, fault);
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
    for (int64_t i = first; i < count && job.sorted_rows[i] == row; ++i) {
      sum += args.source_row(plane, job.sorted_places[i])[column];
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
  const Scratch places(resources, 2 * count * int64_t{sizeof(int64_t)});
  const Adding job{args,
                   rows.as<uint64_t>(),
                   places.as<int64_t>(),
                   rows.as<uint64_t>() + count,
                   places.as<int64_t>() + count,
                   gpu.faults};
  launch_loop(list_rows_kernel, count, gpu, job);
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(args.ids.rows) | 1));
  run_cub(resources, "sort the indices", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, job.rows, job.sorted_rows, job.places,
                                           job.sorted_places, count, 0, bits, gpu.stream);
  });
  launch_loop(add_runs_kernel, args.planes * count * args.width, gpu, job);
}

}  // namespace jagged::kernels::cuda
