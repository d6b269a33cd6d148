#pragma once

#include <cstdint>
#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "jagged/tensor.h"

// Random numbers with no state, from an integer seed for each sequence. A draw depends on that
// seed, the stream, its token's position and its place in the token, and never on the rest of the
// batch. Each row of a Tensor [B, ...] counts as a sequence of one token.
namespace jagged {
#pragma GCC visibility push(default)

struct RandomOptions {
  // [B]: each sequence's first position, such as the tokens that it has in a cache.
  std::optional<Tensor> starts = {};
  // Calls with the same seeds draw the same numbers, unless this differs. Below 2^32.
  int64_t stream = 0;
};

// From 0 up to but not including 1, in the shape of `like`, and in its dtype if that is a float's.
Tensor uniform(const Tensor& like, const Indices& seeds, const RandomOptions& options = {});
JaggedTensor uniform(const JaggedTensor& like, const Indices& seeds,
                     const RandomOptions& options = {});

// The same from the standard normal distribution.
Tensor normal(const Tensor& like, const Indices& seeds, const RandomOptions& options = {});
JaggedTensor normal(const JaggedTensor& like, const Indices& seeds,
                    const RandomOptions& options = {});

// Makes each float 0 with probability p, and divides the others by 1 - p.
Tensor dropout(const Tensor& x, double p, const Indices& seeds, const RandomOptions& options = {});
JaggedTensor dropout(const JaggedTensor& x, double p, const Indices& seeds,
                     const RandomOptions& options = {});

// The first three apply in this order.
struct SampleOptions {
  // Divides the logits. At 0, the largest wins.
  double temperature = 1;
  // Keeps this many of the likeliest.
  std::optional<int64_t> top_k = {};
  // Keeps the fewest of the likeliest whose probabilities reach this, and any that tie with them.
  double top_p = 1;
  // As in RandomOptions.
  std::optional<Tensor> starts = {};
  int64_t stream = 0;
};

// Draws an i64 class from the softmax of logits [B, ..., classes]. It is -1 where there is no such
// distribution: for logits with NaN or +inf, or with nothing above -inf.
Tensor sample(const Tensor& logits, const Indices& seeds, const SampleOptions& options = {});
JaggedTensor sample(const JaggedTensor& logits, const Indices& seeds,
                    const SampleOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
