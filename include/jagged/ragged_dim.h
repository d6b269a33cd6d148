#pragma once

namespace jagged {
#pragma GCC visibility push(default)

// Names a JaggedTensor's ragged dimension, wherever it is: mean(x, kRaggedDim).
struct RaggedDim {
  explicit RaggedDim() = default;
};
inline constexpr RaggedDim kRaggedDim{};

// Names its first dimension, where the result is a Tensor: select(x, kBatchDim, 2).
struct BatchDim {
  explicit BatchDim() = default;
};
inline constexpr BatchDim kBatchDim{};

#pragma GCC visibility pop
}  // namespace jagged
