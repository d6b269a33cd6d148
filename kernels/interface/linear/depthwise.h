#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

// The rows of a table that one output of a convolution reads: `first`, and then every `dilation`.
// Those outside its own sequence, from `begin` up to `end`, stand for zeros.
struct ConvWindow {
  int64_t first;
  int64_t begin;
  int64_t end;
};

// result[i, c] = bias[c] + the sum over k of table[row(i, k), c] * weights[k, c], in float32 and in
// that order. All are row-major.
struct DepthwiseArgs {
  Strided table = {};
  const ConvWindow* windows = nullptr;
  int64_t count = 0;
  int64_t taps = 0;
  int64_t dilation = 1;
  const float* weights = nullptr;
  const float* bias = nullptr;
  // Of the table's dtype.
  std::byte* result = nullptr;

  constexpr int64_t channels() const { return table.sizes[1]; }
  // Negative for zeros. A spare token's window holds anything.
  constexpr int64_t row(int64_t output, int64_t tap) const {
    const ConvWindow& window = windows[output];
    const auto at = static_cast<int64_t>(static_cast<uint64_t>(window.first) +
                                         static_cast<uint64_t>(tap) * dilation);
    return at >= window.begin && at < window.end && at < table.sizes[0] ? at : -1;
  }
};
JAGGED_DECLARE_KERNEL(depthwise, DepthwiseArgs);

}  // namespace jagged::kernels
