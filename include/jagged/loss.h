#pragma once

#include <cstdint>

#include "jagged/jagged_tensor.h"

// Logits are floats, [..., classes], and labels are int32 or int64, [...]. Losses are float32. A
// label that is neither a class nor ignored is an error.
namespace jagged {
#pragma GCC visibility push(default)

struct CrossEntropyOptions {
  // A token with this label has no loss and no gradient, whatever its logits hold.
  int64_t ignore_index = -100;
};

// The mean of -log_softmax(logits)[label] over the tokens that are not ignored; NaN if none is
// left.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});
Tensor cross_entropy(const JaggedTensor& logits, const JaggedTensor& labels,
                     const CrossEntropyOptions& options = {});

// Each token's loss, in the shape of the labels.
Tensor cross_entropy_per_token(const Tensor& logits, const Tensor& labels,
                               const CrossEntropyOptions& options = {});
JaggedTensor cross_entropy_per_token(const JaggedTensor& logits, const JaggedTensor& labels,
                                     const CrossEntropyOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
