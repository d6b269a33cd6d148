#pragma once

#include <type_traits>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/interface/linear/matmul.h"

// A list of products in one launch that needs no lengths on the host. A block computes a tile of
// one result at a time, and takes each sum from its first term to its last.
namespace jagged::kernels::cuda {

struct NoEpilogue {
  static JAGGED_DEVICE float bias_of(int64_t /*column*/) { return 0; }
  static JAGGED_DEVICE float activate(float sum) { return sum; }
};

// A row of tiles.
struct Strip {
  int64_t product;
  int64_t first_row;
};

template <class Args>
concept HasRaggedRows = requires(const Args& args) {
  args.result_lengths();
};

// Sequence i's strips start at its offset / height + i. That leaves room for all of them, and at
// most one spare, with no need of a scan. The heads of the same rows are neighbours.
template <HasRaggedRows Args>
constexpr int64_t count_strips(const Args& args, int height) {
  const Lengths& lengths = args.result_lengths();
  return lengths.count == 0 ? 0 : (lengths.token_bound / height + lengths.count) * args.heads();
}
template <HasRaggedRows Args>
JAGGED_DEVICE Strip find_strip(const Args& args, int height, int64_t strip) {
  const Lengths& lengths = args.result_lengths();
  const int64_t band = strip / args.heads();
  const auto start = [&](int64_t i) { return lengths.packed_offsets[i] / height + i; };
  const int64_t sequence =
      find_first(0, lengths.count - 1, [&](int64_t i) { return start(i + 1) > band; });
  return {sequence * args.heads() + strip % args.heads(), (band - start(sequence)) * height};
}

// The other lists have results of one height.
constexpr int64_t rows_of(const ContractSequencesArgs& args) {
  return args.out.sizes[args.out.rank - 2];
}
constexpr int64_t rows_of(const MatmulArgs& args) { return args.first.rows; }

template <class Args>
constexpr int64_t count_strips(const Args& args, int height) {
  return args.count() * ceil_div(rows_of(args), height);
}
template <class Args>
JAGGED_DEVICE Strip find_strip(const Args& args, int height, int64_t strip) {
  const int64_t each = ceil_div(rows_of(args), height);
  return {strip / each, strip % each * height};
}

template <class Args, class Finish = NoEpilogue>
struct TiledProducts {
  Args args;
  // Of each product; where they differ, of a typical one.
  int64_t columns;
  CapacityGuard guard = {};
  Finish epilogue = {};

  template <class Tile>
  constexpr int64_t tiles_across() const {
    return ceil_div(columns, Tile::kColumns);
  }
  template <class Tile>
  constexpr int64_t tiles() const {
    return count_strips(args, Tile::kRows) * tiles_across<Tile>();
  }
};

template <class Tile, class Job>
JAGGED_KERNEL(kLoopThreads, Tile::kResidentBlocks)
void products_kernel(JAGGED_PARAMETER Job job) {
  if (!job.guard.passes()) return;
  const int64_t tiles = job.template tiles<Tile>();
  const int64_t across = job.template tiles_across<Tile>();
  for (int64_t tile = block_index(); tile < tiles; tile += block_count()) {
    const Strip strip = find_strip(job.args, Tile::kRows, tile / across);
    const Product product = job.args.product(strip.product);
    if (strip.first_row >= product.rows) continue;
    int64_t column = tile % across * Tile::kColumns;
    if constexpr (std::is_same_v<decltype(job.args), PairwiseArgs>) {
      for (; column < product.columns; column += across * Tile::kColumns) {
        Tile::multiply(product, job.epilogue, strip.first_row, column);
      }
    } else {
      Tile::multiply(product, job.epilogue, strip.first_row, column);
    }
  }
}

template <class Tile, class Job>
void launch_products(const Job& job, const Gpu& gpu) {
  // Far more than are resident, so that the GPU evens out sequences of different lengths.
  constexpr int64_t kBlocksPerMultiprocessor = 256;
  const int64_t tiles = job.template tiles<Tile>();
  if (tiles == 0 && !job.guard.is_needed()) return;
  const auto blocks = static_cast<int>(
      std::clamp<int64_t>(tiles, 1, kBlocksPerMultiprocessor * gpu.multiprocessors));
  check(launch_kernel(products_kernel<Tile, Job>, {blocks, kLoopThreads, Tile::kSharedBytes},
                      gpu.stream, job),
        "launch a kernel");
}

}  // namespace jagged::kernels::cuda
