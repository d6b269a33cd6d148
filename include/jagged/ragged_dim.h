#pragma once

namespace jagged {
#pragma GCC visibility push(default)

// Names a JaggedTensor's ragged dimension, wherever it is: mean(x, kRaggedDim).
struct RaggedDim {
  explicit RaggedDim() = default;
};
inline constexpr RaggedDim kRaggedDim{};

#pragma GCC visibility pop
}  // namespace jagged
