#pragma once

#include <cstdint>
#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// The zeros before and after each sequence. {K - 1, 0} makes a convolution causal.
struct ConvPadding {
  ConvPadding(int64_t both = 0) : left(both), right(both) {}
  ConvPadding(int64_t left, int64_t right) : left(left), right(right) {}

  int64_t left;
  int64_t right;
};

struct Conv1dOptions {
  int64_t stride = 1;
  ConvPadding padding = {};
  int64_t dilation = 1;
  int64_t groups = 1;
};

// Slides a weight [N, C / groups, K] along each sequence, and adds a bias [N], for floats. A Tensor
// is [B, C, L] or [C, L]; a batch is [B, C, j] or [B, j, C]. The result has x's layout and dtype.
// A sequence that is shorter than the window, even with its padding, becomes empty.
Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv1dOptions& options = {});
JaggedTensor conv1d(const JaggedTensor& x, const Tensor& weight,
                    const std::optional<Tensor>& bias = {}, const Conv1dOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
