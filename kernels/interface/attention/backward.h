#pragma once

#include <limits>

#include "kernels/interface/attention/attention.h"

namespace jagged::kernels {

// Past this, a float32 log-sum-exp is too coarse to give weights that sum to 1, and the backward
// pass finds a row's largest logit and denominator anew.
inline constexpr float kCoarseLse = 1024;
constexpr bool is_coarse(float lse) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const float size = lse < 0 ? -lse : lse;
  return size > kCoarseLse && size <= kLargest;
}

// With weights P = exp(logits - lse) recomputed from the forward call, the logits' gradient is
// P * (cotangent . values - delta), where delta is cotangent . output less the log-sum-exp's
// cotangent. Without a softmax it is silu'(logits) * (cotangent . values), and neither the output
// nor a log-sum-exp is given. Every element of every result is written, with the same bits in each
// run.
struct AttentionBackwardArgs {
  // Without pages, and with at least one head. Its output and log-sum-exp are read.
  AttentionArgs forward;
  AttentionOutput cotangent;

  // The gradients, of the query's dtype. Those of shared keys and values sum over the sequences.
  Tokens query;
  Tokens key;
  Tokens value;

  // These are float32, and are not wanted if their `starts`, or they themselves, are null.

  // [tokens, heads]: each row's part of its sink's gradient. A sink is a key whose value is zero.
  Tokens sink_terms = {};
  // [tokens, heads]: each row's part of its slope's gradient.
  Tokens slope_terms = {};
  // Laid out as the table.
  float* relative_bias = nullptr;
  // [keys, heads] with the bias's rows, packed, and a head for each of the query's. It is one piece
  // of memory, with the keys adjacent.
  Tokens bias = {};

  int64_t relative_bias_elements() const {
    return relative_bias != nullptr ? forward.heads() * forward.variant.relative_bias->width() : 0;
  }
  int64_t bias_elements() const { return bias.starts != nullptr ? bias.rows.numel() : 0; }
};

JAGGED_DECLARE_KERNEL(attention_backward, AttentionBackwardArgs);

// The rows that may see any of `keys`. Row r is token r / group, and token 0 stands at
// `first_position`.
constexpr Span rows_that_see(Span keys, Visibility visibility, int64_t first_position,
                             int64_t queries, int64_t group) {
  const Span tokens = Span{keys.begin - visibility.right - first_position,
                           keys.end + visibility.left - first_position}
                          .within({0, queries});
  return tokens.empty() ? Span{} : Span{tokens.begin * group, tokens.end * group};
}

}  // namespace jagged::kernels
