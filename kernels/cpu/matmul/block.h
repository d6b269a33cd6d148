#pragma once

#include <cstdint>

#include "kernels/interface/arithmetic.h"
#include "kernels/interface/linear/matmul.h"

namespace jagged::kernels::cpu {

// A sum is taken from the first term to the last in chunks of this many, and each chunk is added in
// turn to the bias. Nothing else shapes the order, so nothing else can change a bit.
inline constexpr int64_t kChunkDepth = 384;
// A chunk of this many columns of b stays in the level-2 cache while the rows of a go by.
inline constexpr int64_t kBlockColumns = 128;
// On every instruction set.
inline constexpr int kTileRows = 6;
inline constexpr int64_t kWidestTile = 64;

// Whether whole tiles can be summed where their results belong.
constexpr bool holds_sums(const Matrix& out) {
  return out.dtype == DType::float32 && out.column_stride == 1;
}

// Some rows of a product, in up to kBlockColumns columns that start at a multiple of kWidestTile.
struct Block {
  const Product& product;
  const Epilogue& epilogue;
  Span rows;
  Span columns;
};

// One worker's memory. With the block's columns rounded up to kWidestTile, these have room for a
// chunk of b and for the block's sums.
struct BlockScratch {
  float* panels = nullptr;
  float* sums = nullptr;
};

using MultiplyBlock = void (*)(const Block&, const BlockScratch&);

// For the best instruction set that there is.
MultiplyBlock find_multiply_block();

}  // namespace jagged::kernels::cpu
