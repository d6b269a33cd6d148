#pragma once

#include <cstdint>

#include "jagged/jagged_tensor.h"
#include "jagged/value.h"

// Logits are floats, and losses are float32.
namespace jagged {
#pragma GCC visibility push(default)

struct CrossEntropyOptions {
  // A token with this label has no loss and no gradient, whatever its logits hold.
  int64_t ignore_index = -100;
};

// The mean of -log_softmax(logits)[label] over the tokens that are not ignored; NaN if none is
// left. Logits are [..., classes], and labels are int32 or int64, [...]. A label that is neither a
// class nor ignored is an error.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});
Tensor cross_entropy(const JaggedTensor& logits, const JaggedTensor& labels,
                     const CrossEntropyOptions& options = {});

// Each token's loss, in the shape of the labels.
Tensor cross_entropy_per_token(const Tensor& logits, const Tensor& labels,
                               const CrossEntropyOptions& options = {});
JaggedTensor cross_entropy_per_token(const JaggedTensor& logits, const JaggedTensor& labels,
                                     const CrossEntropyOptions& options = {});

// Each is a Tensor or a JaggedTensor that broadcasts to the logits.
struct BinaryCrossEntropyOptions {
  // A factor for each loss, and one for its first term alone.
  Value weight = {};
  Value pos_weight = {};
};

// The mean of -(t * logsigmoid(x) + (1 - t) * logsigmoid(-x)), for targets t in the logits' shape.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                        const BinaryCrossEntropyOptions& options = {});
Tensor binary_cross_entropy_with_logits(const JaggedTensor& logits, const JaggedTensor& targets,
                                        const BinaryCrossEntropyOptions& options = {});

// The loss of each logit.
Tensor binary_cross_entropy_per_logit(const Tensor& logits, const Tensor& targets,
                                      const BinaryCrossEntropyOptions& options = {});
JaggedTensor binary_cross_entropy_per_logit(const JaggedTensor& logits, const JaggedTensor& targets,
                                            const BinaryCrossEntropyOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
