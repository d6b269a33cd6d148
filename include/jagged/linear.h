#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "jagged/jagged_tensor.h"
#include "jagged/tensor.h"

// Matrix products of f32, f16 and bf16, summed in float32. A result has the first operand's dtype;
// on a GPU, a second operand of another dtype is converted to it first.
namespace jagged {
#pragma GCC visibility push(default)

enum class Activation : uint8_t { none, relu, gelu, gelu_tanh, silu };

struct LinearOptions {
  // Applied after the bias, and before the result is rounded to 16 bits.
  Activation activation = Activation::none;
};

class PackedWeight;

namespace detail {
struct PackedParts {
  Tensor elements;
  SymInt outputs;
  SymInt inputs;
  std::optional<Tensor> scales = {};
};
}  // namespace detail

// Copies a weight [N, K] into the order in which `linear` reads it, in the same dtype.
PackedWeight pack_weight(const Tensor& weight);
// The same in int8, with a scale for each row. `linear` then quantizes each token too, by that
// token's values alone. K is at most 131,072.
PackedWeight quantize_weight(const Tensor& weight);

// How a model that is loaded holds its matrices: as pack_weight or as quantize_weight gives them.
enum class WeightFormat : uint8_t { floating, int8 };

// [..., K] to [..., N]: x times the transpose of a weight [N, K], plus a bias [N]. pack_weight
// makes it faster on the CPU, and changes no bit of the result.
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});
Tensor linear(const Tensor& x, const PackedWeight& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});
JaggedTensor linear(const JaggedTensor& x, const Tensor& weight,
                    const std::optional<Tensor>& bias = {}, const LinearOptions& options = {});
JaggedTensor linear(const JaggedTensor& x, const PackedWeight& weight,
                    const std::optional<Tensor>& bias = {}, const LinearOptions& options = {});

// [..., M, K] x [..., K, N], as in NumPy: batch dimensions broadcast, and either may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b);
// [B, j, ..., K] x [K, N] or [K]; or with a matrix for each sequence, [B, j, K] x [B, K, N]; or
// for each head too, [B, j, H, K] or [B, H, j, K] x [B, H, K, N].
JaggedTensor matmul(const JaggedTensor& a, const Tensor& b);
// [K], [M, K] or [B, M, K] x [B, K, j]; or with heads, [B, H, M, K] x [B, H, K, j].
JaggedTensor matmul(const Tensor& a, const JaggedTensor& b);
// [B, K, j] x [B, j, N] to [B, K, N], which is zero for an empty sequence. With heads,
// [B, H, K, j] x [B, H, j, N] or [B, j, H, N] to [B, H, K, N].
Tensor matmul(const JaggedTensor& a, const JaggedTensor& b);

// What pack_weight and quantize_weight give. Copying one copies the handle.
class PackedWeight {
 public:
  // f32[0, 0].
  PackedWeight();

  DType dtype() const { return impl_.scales ? DType::int8 : impl_.elements.dtype(); }
  Device device() const { return impl_.elements.device(); }
  // The weight's, [N, K].
  Shape sizes() const { return {impl_.outputs, impl_.inputs}; }

 private:
  friend struct detail::Access;
  using Impl = detail::PackedParts;
  explicit PackedWeight(Impl impl) : impl_(std::move(impl)) {}
  const Impl& impl() const { return impl_; }

  Impl impl_;
};

#pragma GCC visibility pop
}  // namespace jagged
