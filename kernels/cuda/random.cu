#include "kernels/cuda/grid.h"
#include "kernels/interface/random.h"

namespace jagged::kernels::cuda {
namespace {

JAGGED_KERNEL(kLoopThreads, 6) void random_kernel(JAGGED_PARAMETER RandomArgs args) {
  const int64_t per_row = args.blocks_per_row();
  for (int64_t at = loop_thread(); at < args.rows * per_row; at += loop_threads()) {
    const int64_t row = at / per_row;
    const int64_t block = at - row * per_row;
    const RandomWords words = philox(args.counter(row, block), args.key(row, 0), args.key(row, 1));
    JAGGED_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (4 * block + i >= args.width) break;
      args.result[row * args.width + 4 * block + i] = args.element<float>(words, i);
    }
  }
}

constexpr int kMaxWarps = 32;

// By the width alone, so that a row's sums do not depend on the batch.
constexpr int warps_for(int64_t width) {
  constexpr int64_t kElementsPerWarp = 2048;
  return static_cast<int>(std::clamp<int64_t>(width / kElementsPerWarp, 1, int{kMaxWarps}));
}

JAGGED_DEVICE float sum_over_block(float x, int warps) {
  for (int mask = 1; mask < kLanes; mask *= 2) x += shuffle_xor(x, mask);
  if (warps == 1) return x;
  if (lane_index() == 0) store_shared(shared_memory() + 4 * warp_index(), x);
  sync_block();
  float total = 0;
  for (int warp = 0; warp < warps; ++warp) total += load_shared<float>(shared_memory() + 4 * warp);
  sync_block();
  return total;
}

// A block takes a row.
JAGGED_KERNEL(kMaxWarps* kLanes, 1) void nucleus_kernel(JAGGED_PARAMETER NucleusArgs args) {
  const int warps = warps_for(args.width);
  for (int64_t row = block_index(); row < args.rows; row += block_count()) {
    const float* probabilities = args.probabilities + row * args.width;
    uint32_t found = 0;
    for (uint32_t bit = NucleusArgs::kFirstBit; bit != 0; bit /= 2) {
      const auto trial = std::bit_cast<float>(found | bit);
      float mass = 0;
      for (int64_t i = thread_index(); i < args.width; i += int64_t{warps} * kLanes) {
        mass += probabilities[i] >= trial ? probabilities[i] : 0;
      }
      if (sum_over_block(mass, warps) >= args.mass) found |= bit;
    }
    if (thread_index() == 0) args.least[row] = std::bit_cast<float>(found);
  }
}

}  // namespace

void draw_random(const RandomArgs& args, Resources& resources) {
  launch_loop(random_kernel, args.rows * args.blocks_per_row(), resources.gpu(), args);
}

void find_nucleus(const NucleusArgs& args, Resources& resources) {
  const int warps = warps_for(args.width);
  launch_blocks(nucleus_kernel, args.rows, warps * kLanes, 4 * warps, resources.gpu(), args);
}

}  // namespace jagged::kernels::cuda
