// cuBLAS takes no scale within a sum, so a token has one scale for all its features. To make up for
// that, it becomes two rows of bytes: the rounded values, and what their rounding left over.

#include "kernels/interface/linear/int8_linear.h"

#include <algorithm>
#include <limits>

#include "jagged/error.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/matmul/cublas.h"
#include "kernels/cuda/matmul/gpu_epilogue.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kQuantizingWarps = 8;
constexpr float kLargestByte = 127;
// Of the second row, in one step of the first.
constexpr float kFineSteps = 2 * kLargestByte;
constexpr int64_t kMaxSumBytes = 256 << 20;
// The cuBLAS of CUDA 13.0 may refuse an int8 product of more than twice as many rows.
constexpr int64_t kMaxTokensAtOnce = 1 << 15;

struct Int8Job {
  Int8LinearArgs args;
  GpuEpilogue epilogue;
  // [2 * rows, groups * kGroupSize]
  int8_t* bytes;
  float* token_scales;
  // [2 * rows, panels * kPanelWidth]
  const int32_t* sums;
};

// A warp's group times H / 64. A lane has elements `lane` and `lane + 32`.
struct RotatedGroup {
  JAGGED_DEVICE RotatedGroup(const Int8LinearArgs& args, int64_t row, int64_t group) {
    JAGGED_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int64_t k = group * kGroupSize + half * int64_t{kLanes} + lane_index();
      float x = k < args.depth ? load_float(args.x.at(row, k), args.x.dtype) / kGroupSize : 0;
      JAGGED_UNROLL
      for (int distance = 1; distance < kLanes; distance *= 2) {
        x = shuffle_xor(x, distance) + ((lane_index() & distance) != 0 ? -x : x);
      }
      values[half] = x;
    }
    const float first = values[0];
    values[0] = first + values[1];
    values[1] = first - values[1];
  }

  float values[2];
};

// Infinite if the token has a NaN or an infinity.
JAGGED_DEVICE float token_range(const Int8LinearArgs& args, int64_t row) {
  // Its reciprocal is finite.
  float range = 0x1p-120F;
  for (int64_t group = warp_index(); group < args.groups(); group += kQuantizingWarps) {
    const RotatedGroup rotated(args, row, group);
    for (const float x : rotated.values) {
      range = larger(range, x == x ? absolute(x) : std::numeric_limits<float>::infinity());
    }
  }
  JAGGED_UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    range = larger(range, shuffle_xor(range, distance));
  }
  if (lane_index() == 0) store_shared(shared_memory() + warp_index() * 4, range);
  sync_block();
  for (int warp = 0; warp < kQuantizingWarps; ++warp) {
    range = larger(range, load_shared<float>(shared_memory() + warp * 4));
  }
  sync_block();
  return range;
}

JAGGED_KERNEL(kQuantizingWarps* kLanes, 1)
void quantize_kernel(JAGGED_PARAMETER Int8Job job) {
  const Int8LinearArgs& args = job.args;
  const int64_t pitch = args.groups() * kGroupSize;
  for (int64_t row = block_index(); row < args.rows; row += block_count()) {
    const float range = token_range(args, row);
    const bool is_finite = range <= std::numeric_limits<float>::max();
    if (thread_index() == 0) {
      job.token_scales[row] =
          is_finite ? range / kLargestByte : std::numeric_limits<float>::quiet_NaN();
    }
    for (int64_t group = warp_index(); group < args.groups(); group += kQuantizingWarps) {
      const RotatedGroup rotated(args, row, group);
      int8_t* to = job.bytes + 2 * row * pitch + group * kGroupSize + lane_index();
      for (const float x : rotated.values) {
        const float steps = is_finite ? x * (kLargestByte / range) : 0;
        const float coarse = rintf(steps);
        to[0] = static_cast<int8_t>(coarse);
        to[pitch] = static_cast<int8_t>(rintf((steps - coarse) * kFineSteps));
        to += kLanes;
      }
    }
  }
}

JAGGED_KERNEL(kLoopThreads, 1)
void dequantize_kernel(JAGGED_PARAMETER Int8Job job) {
  const Int8LinearArgs& args = job.args;
  const int64_t pitch = args.panels() * kPanelWidth;
  for (int64_t i = loop_thread(); i < args.rows * args.columns; i += loop_threads()) {
    const int64_t row = i / args.columns;
    const int64_t column = i - row * args.columns;
    float sum = 0;
    if (args.depth > 0) {
      const int32_t* both = job.sums + 2 * row * pitch + column;
      sum = (static_cast<float>(both[0]) + static_cast<float>(both[pitch]) * (1 / kFineSteps)) *
            (job.token_scales[row] * args.scales[column]);
    }
    store_float(job.epilogue.activate(sum + job.epilogue.bias_of(column)),
                args.out.moved_by(i).data, args.out.dtype);
  }
}

void multiply_tokens(const Int8LinearArgs& args, Resources& resources) {
  const int64_t rows = 2 * args.rows;
  const int64_t depth = args.groups() * kGroupSize;
  const int64_t columns = args.panels() * kPanelWidth;
  const Scratch bytes(resources, rows * depth);
  const Scratch scales(resources, args.rows * int64_t{sizeof(float)});
  const Scratch sums(resources, rows * columns * int64_t{sizeof(int32_t)});
  const Int8Job job{.args = args,
                    .epilogue = GpuEpilogue(args.epilogue),
                    .bytes = bytes.as<int8_t>(),
                    .token_scales = scales.as<float>(),
                    .sums = sums.as<int32_t>()};
  const Gpu& gpu = resources.gpu();
  if (depth > 0) {
    launch_blocks(quantize_kernel, args.rows, kQuantizingWarps * kLanes, kQuantizingWarps * 4, gpu,
                  job);
    const Product product{.rows = rows,
                          .depth = depth,
                          .columns = columns,
                          .a = {bytes.data(), DType::int8, depth, 1},
                          .b = {const_cast<std::byte*>(args.q), DType::int8, 1, depth},
                          .out = {sums.data(), DType::int32, columns, 1}};
    if (!multiply_with_cublas({product}, resources)) {
      throw DeviceError("cuBLAS has no kernel for this int8 product");
    }
  }
  launch_loop(dequantize_kernel, args.rows * args.columns, gpu, job);
}

}  // namespace

void int8_linear(const Int8LinearArgs& args, Resources& resources) {
  const int64_t row_bytes = 2 * args.panels() * kPanelWidth * int64_t{sizeof(int32_t)};
  const int64_t most_rows = std::clamp<int64_t>(kMaxSumBytes / row_bytes, 1, kMaxTokensAtOnce);
  for (int64_t first = 0; first < args.rows; first += most_rows) {
    Int8LinearArgs part = args;
    part.rows = std::min(most_rows, args.rows - first);
    part.x = args.x.moved_by(first * args.x.row_stride);
    part.out = args.out.moved_by(first * args.columns);
    multiply_tokens(part, resources);
  }
}

}  // namespace jagged::kernels::cuda
