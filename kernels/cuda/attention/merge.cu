// Combining results on different keys: a split sequence's chunks, and the caller's two parts.

#include "kernels/cuda/attention/merge.h"
#include "kernels/cuda/attention/normaliser.h"
#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"
#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cuda {
namespace {

// By one warp, whose lanes take four columns each.
JAGGED_DEVICE void merge_row(const AttentionParameters& p, const Tile& tile, int kv_head, int row) {
  const auto partial = [&](int chunk) {
    return p.partial(tile.partial + int64_t{chunk} * tile.chunk_stride + row, kv_head);
  };
  float max = kLowest;
  for (int chunk = lane_index(); chunk < tile.chunks; chunk += kLanes) {
    max = larger(max, partial(chunk)[p.partial_size]);
  }
  for (int mask = 1; mask < kLanes; mask *= 2) max = larger(max, shuffle_xor(max, mask));

  const auto address_in = [&](const Operand& x) {
    return Rows{x, p.group, x.at(tile.sequence, 0, int64_t{kv_head} * p.group.value),
                tile.first_row}
        .at(row);
  };
  const Operand& output_rows = p.operands[kOutput];
  std::byte* output = address_in(output_rows);
  for (int first = 4 * lane_index(); first < output_rows.size; first += 4 * kLanes) {
    float sum = 0;
    float values[4] = {};
    for (int chunk = 0; chunk < tile.chunks; ++chunk) {
      const auto softmax =
          *reinterpret_cast<const Vector<float, 2>*>(partial(chunk) + p.partial_size);
      const auto part = *reinterpret_cast<const Vector<float, 4>*>(partial(chunk) + first);
      const float weight = exp2(softmax.elements[0] - max);
      sum = fma(weight, softmax.elements[1], sum);
      for (int i = 0; i < 4; ++i) values[i] = fma(weight, part.elements[i], values[i]);
    }
    const GeneralVariant variant(p.variant);
    const Normaliser normaliser(max, sum, variant.sink(p.head_of(tile.first_row + row, kv_head)));
    // Without a softmax the shifts are all alike, so the chunks just add up.
    const float factor = variant.has_softmax() ? normaliser.factor() : 1;
    for (int i = 0; i < 4; ++i) {
      if (first + i >= output_rows.size) continue;
      store_float(values[i] * factor, output + (first + i) * output_rows.feature_stride, p.dtype);
    }
    if (first == 0 && p.operands[kLse].starts != nullptr) {
      *reinterpret_cast<float*>(address_in(p.operands[kLse])) = normaliser.log_sum_exp();
    }
  }
}

JAGGED_KERNEL(kLoopThreads, 8) void merge_chunks_kernel(JAGGED_PARAMETER AttentionParameters p) {
  if (!p.guard.passes()) return;
  const int64_t end = *p.end_tile * p.kv_heads;
  for (int64_t task = *p.first_tile * p.kv_heads + block_index(); task < end;
       task += block_count()) {
    const Tile tile = p.tiles[task / p.kv_heads];
    if (tile.chunks == 0) continue;
    for (int row = warp_index(); row < tile.rows; row += kLoopThreads / kLanes) {
      merge_row(p, tile, static_cast<int>(task % p.kv_heads), row);
    }
  }
}

struct Part {
  Operand values;
  Operand lse;

  explicit Part(const AttentionOutput& part) : values(part.values), lse(part.lse) {}
};

struct MergingParts {
  Part a;
  Part b;
  Part merged;
  DType dtype;
  int64_t heads;
  Lengths lengths;
  CapacityGuard guard;
};

// A warp for each token and head.
JAGGED_KERNEL(kLoopThreads, 8) void merge_parts_kernel(JAGGED_PARAMETER MergingParts p) {
  if (!p.guard.passes()) return;
  const int64_t rows = p.lengths.total() * p.heads;
  for (int64_t row = loop_thread() / kLanes; row < rows; row += loop_threads() / kLanes) {
    const int64_t sequence =
        sequence_of(p.lengths.packed_offsets, row / p.heads, 0, p.lengths.count - 1);
    const int64_t token = row / p.heads - p.lengths.packed_offsets[sequence];
    const auto at = [&](const Operand& x) { return x.at(sequence, token, row % p.heads); };

    const float lse_a = *reinterpret_cast<const float*>(at(p.a.lse));
    const float lse_b = *reinterpret_cast<const float*>(at(p.b.lse));
    const float max = larger(larger(lse_a, lse_b), kLowest);
    const float weight_a = exp2((lse_a - max) * kLog2E);
    const float weight_b = exp2((lse_b - max) * kLog2E);
    const Normaliser normaliser(0, weight_a + weight_b, nullptr);
    if (lane_index() == 0)
      *reinterpret_cast<float*>(at(p.merged.lse)) = max + normaliser.log_sum_exp();

    for (int column = lane_index(); column < p.merged.values.size; column += kLanes) {
      // Whatever the output of a part that saw no key holds, it counts for nothing.
      const auto share = [&](const Operand& values, float lse, float weight) {
        if (lse == kMinusInfinity) return 0.0F;
        return weight * load_float(at(values) + column * values.feature_stride, p.dtype);
      };
      const float sum = share(p.a.values, lse_a, weight_a) + share(p.b.values, lse_b, weight_b);
      store_float(sum * normaliser.factor(),
                  at(p.merged.values) + column * p.merged.values.feature_stride, p.dtype);
    }
  }
}

}  // namespace

void merge_chunks(const AttentionParameters& parameters, int64_t tiles, const Gpu& gpu) {
  launch_loop(merge_chunks_kernel, tiles * parameters.kv_heads * kLoopThreads, gpu, parameters);
}

void merge_attention(const MergeAttentionArgs& args, Resources& resources) {
  CapacityGuard guard(resources.gpu().faults);
  guard.add(args.lengths, {&args.a.values, &args.a.lse, &args.b.values, &args.b.lse,
                           &args.merged.values, &args.merged.lse});
  const Strided& merged = args.merged.values.rows;
  const int64_t heads = merged.sizes[1];
  launch_loop(merge_parts_kernel, args.lengths.token_bound * heads * kLanes, resources.gpu(),
              MergingParts{Part(args.a), Part(args.b), Part(args.merged), merged.dtype, heads,
                           args.lengths, guard});
}

}  // namespace jagged::kernels::cuda
