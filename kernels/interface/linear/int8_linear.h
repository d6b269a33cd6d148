#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/interface/linear/matmul.h"

// `linear` with an int8 weight.
//
// Both operands are cut into groups of features, and each group is multiplied by the Hadamard
// matrix H. That leaves their product as it is, since H H = 64 I, but spreads an outlier over its
// group, so that it no longer takes the others' bits.
namespace jagged::kernels {

inline constexpr int64_t kGroupSize = 64;
// The features that a processor's dot product adds into one lane.
inline constexpr int64_t kQuadSize = 4;
// The CPU's panels hold a weight plus this, since x86 multiplies unsigned bytes by signed ones.
inline constexpr int kWeightOffset = 128;
// Beyond it, a GPU's sums could overflow 32 bits.
inline constexpr int64_t kMaxInt8Inputs = 1 << 17;

// out = x [rows, depth] times the transposed weight, whose row n is scales[n] q[n] H / 64.
// There is at least one element in `out`, which is contiguous and has x's dtype.
struct Int8LinearArgs {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Matrix x;
  // Padded to whole panels and groups. On a GPU it is i8[columns, depth], and on the CPU
  // u8[panels, quads, kPanelWidth, kQuadSize].
  const std::byte* q = nullptr;
  const float* scales = nullptr;
  Matrix out;
  Epilogue epilogue = {};

  constexpr int64_t groups() const { return (depth + kGroupSize - 1) / kGroupSize; }
  constexpr int64_t panels() const { return (columns + kPanelWidth - 1) / kPanelWidth; }
  constexpr int64_t panel_bytes() const { return groups() * kGroupSize * kPanelWidth; }
};
JAGGED_DECLARE_KERNEL(int8_linear, Int8LinearArgs);

}  // namespace jagged::kernels
