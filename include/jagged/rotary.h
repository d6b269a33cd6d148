#pragma once

#include <cstdint>
#include <variant>

#include "jagged/context.h"
#include "jagged/jagged_tensor.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// Which two of the 2n rotated features turn together.
enum class Pairing : uint8_t {
  // i and i + n, as in Llama and Phi.
  halves,
  // 2i and 2i + 1, as in GPT-J.
  adjacent,
};

struct RotaryOptions {
  Pairing pairing = Pairing::halves;
  // int32 or int64, one for each token: [B, j] for a batch, and [B, L] or [L] for a dense tensor.
  // By default each sequence counts from 0.
  std::variant<std::monostate, Tensor, JaggedTensor> positions = {};
  // Multiplies the rotated features, as the attention factor of YaRN and LongRoPE does.
  double scale = 1;
};

// f32[width / 2]: base^(-2i / width).
Tensor rotary_frequencies(const SymInt& width, double base = 10000,
                          Device device = current_device());

// Turns pair i of each head by the angle position * frequencies[i], a product taken in float32.
// `frequencies` is f32[n], or f32[B, n] with a row for each sequence. The first 2n features are
// rotated, at most 1024, and the rest are copied. x is [B, j, D], [B, j, H, D] or [B, H, j, D].
JaggedTensor rotary_embedding(const JaggedTensor& x, const Tensor& frequencies,
                              const RotaryOptions& options = {});
// For [B, L, D] or [B, L, H, D]. Transpose [B, H, L, D] first.
Tensor rotary_embedding(const Tensor& x, const Tensor& frequencies,
                        const RotaryOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
