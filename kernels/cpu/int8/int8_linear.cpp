// Cuts an int8 product into bands of rows and strips of columns, and shares them among threads.

#include "kernels/interface/linear/int8_linear.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/int8/band.h"
#include "kernels/cpu/matmul/block.h"
#include "kernels/interface/interrupts.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cpu {
namespace {

// A band is quantized into the level-2 cache, and never reaches memory. Even a long one has enough
// rows to pay for reading the weight.
constexpr int64_t kMaxBandBytes = 128 << 10;
constexpr int64_t kMinBandRows = 60;
constexpr int64_t kMaxBandRows = 120;
// So that threads finish together.
constexpr int64_t kTasksPerThread = 8;
// In multiply-adds. Less than this is done sooner than another thread wakes.
constexpr double kMinTask = 1 << 19;

// Part `index` of `parts` that are as even as can be.
Span share_of(int64_t total, int64_t index, int64_t parts) {
  return {total * index / parts, total * (index + 1) / parts};
}

// Reading the weight takes as long as a few rows do.
int64_t tasks_for(const Int8LinearArgs& args, int64_t threads) {
  const double cost = static_cast<double>(args.rows + 4) * static_cast<double>(args.depth + 8) *
                      static_cast<double>(args.columns);
  if (threads == 1 || cost < 2 * kMinTask) return 1;
  const double each =
      std::min<double>(cost / kMinTask / static_cast<double>(threads), kTasksPerThread);
  return static_cast<int64_t>(std::ceil(each)) * threads;
}

}  // namespace

void int8_linear(const Int8LinearArgs& args, Resources& resources) {
  const int64_t most_rows =
      std::clamp(kMaxBandBytes / std::max<int64_t>(args.depth, 1), kMinBandRows, kMaxBandRows);
  const int64_t threads = resources.threads();
  const int64_t least_bands = ceil_div(args.rows, most_rows);
  const int64_t bands =
      least_bands < threads ? least_bands : ceil_div(least_bands, threads) * threads;
  const int64_t blocks = ceil_div(args.columns, kMaxInt8Columns);
  const int64_t wanted = tasks_for(args, threads);
  const int64_t strips = std::min(ceil_div(wanted, bands), blocks);
  const int64_t workers = wanted == 1 ? 1 : std::min(threads, bands * strips);

  // Each worker has its own copy of a band, after a cache line that says which.
  const int64_t groups = ceil_div(args.rows, bands) * args.groups();
  const int64_t bytes =
      (1 + ceil_div(groups * int64_t{sizeof(QuantizedGroup)}, kCacheLine)) * kCacheLine;
  const Scratch scratch(resources, workers * bytes);
  const auto held_by = [&](int64_t worker) -> int64_t& {
    return *reinterpret_cast<int64_t*>(scratch.data() + worker * bytes);
  };
  for (int64_t worker = 0; worker < workers; ++worker) held_by(worker) = -1;

  const BandKernels kernels = find_band_kernels();
  const auto run = [&](int64_t task, int worker) {
    const int64_t band = task / strips;
    const Span rows = share_of(args.rows, band, bands);
    auto* own = reinterpret_cast<QuantizedGroup*>(scratch.data() + worker * bytes + kCacheLine);
    if (std::exchange(held_by(worker), band) != band) kernels.quantize(args, rows, own);
    const Span strip = share_of(blocks, task % strips, strips);
    kernels.multiply(
        args, rows, own,
        {strip.begin * kMaxInt8Columns, std::min(strip.end * kMaxInt8Columns, args.columns)});
  };
  if (workers > 1) return resources.parallel_for(bands * strips, run);
  for (int64_t band = 0; band < bands; ++band) {
    check_for_interrupt();
    run(band, 0);
  }
}

}  // namespace jagged::kernels::cpu
