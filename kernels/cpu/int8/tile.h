#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "kernels/cpu/prefetch.h"
#include "kernels/interface/linear/int8_linear.h"

// The innermost loop of an int8 product. Every instruction set gives the same bits.
namespace jagged::kernels::cpu {

// With 7 bits, two products fit the 16 bits at which x86 saturates.
inline constexpr int kLargestActivation = 63;

// A group of one token's features.
struct QuantizedGroup {
  int8_t q[kGroupSize];
  // The group's is their product. Sums take the first alone, which is at most 1, and so stay
  // finite.
  float scale;
  float token_scale;
  // -kWeightOffset times the sum of q, which takes the weights' offset out of a sum of products.
  int32_t start;
};

// sums += some rows of x times some panels
struct Int8TileJob {
  const QuantizedGroup* x = nullptr;
  int64_t groups = 0;
  const std::byte* panels = nullptr;
  // A tile that is wider repeats the last one.
  int64_t panels_left = 0;
  float* sums = nullptr;
  int64_t sums_pitch = 0;
  // What to prefetch meanwhile, in place of the panels, and the bytes to advance for each quad.
  uintptr_t ahead = 0;
  int64_t ahead_step = 0;
};

inline constexpr int kMaxInt8Rows = 6;
inline constexpr int64_t kMaxInt8Columns = 64;

// One instruction set's.
struct Int8Tiles {
  int64_t most_rows = 0;
  int64_t columns = 0;
  // For one row, for two, and so on.
  std::array<void (*)(const Int8TileJob&), kMaxInt8Rows> multiply = {};
};

// Those that this processor has, within a Highway target. The fastest is first.
std::vector<Int8Tiles> int8_tiles_within(int64_t simd_target);

}  // namespace jagged::kernels::cpu
