#pragma once

#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/ragged_dim.h"
#include "jagged/tensor.h"

// These take floats, and give x's shape and dtype. A JaggedTensor's `dim` may be a feature
// dimension or the ragged one.
namespace jagged {
#pragma GCC visibility push(default)

struct NormOptions {
  // Added to the variance, or to the mean square.
  double eps = 1e-5;
};

// (x - mean) / sqrt(variance + eps) * weight + bias over the last dimension, of size D. The weight
// and bias are [D], of any float dtype.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, const NormOptions& options = {});
JaggedTensor layer_norm(const JaggedTensor& x, const std::optional<Tensor>& weight = {},
                        const std::optional<Tensor>& bias = {}, const NormOptions& options = {});

// x / sqrt(mean(x * x) + eps) * weight, likewise.
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                const NormOptions& options = {});
JaggedTensor rms_norm(const JaggedTensor& x, const std::optional<Tensor>& weight = {},
                      const NormOptions& options = {});

struct NormalizeOptions {
  Dim dim = -1;
  // The least that x is divided by.
  double eps = 1e-12;
};

// x divided by its L2 norm.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});
JaggedTensor normalize(const JaggedTensor& x, const NormalizeOptions& options = {});

// exp(x) / sum(exp(x)). An entry of -inf gives 0, or NaN if all are -inf.
Tensor softmax(const Tensor& x, Dim dim);
JaggedTensor softmax(const JaggedTensor& x, Dim dim);
JaggedTensor softmax(const JaggedTensor& x, RaggedDim dim);

// The logarithm of softmax, without its underflow.
Tensor log_softmax(const Tensor& x, Dim dim);
JaggedTensor log_softmax(const JaggedTensor& x, Dim dim);
JaggedTensor log_softmax(const JaggedTensor& x, RaggedDim dim);

#pragma GCC visibility pop
}  // namespace jagged
