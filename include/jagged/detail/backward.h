#pragma once

#include <array>
#include <optional>

#include "jagged/attention.h"
#include "jagged/maxsim.h"
#include "jagged/value.h"

// Backward passes for another framework's autograd, which keeps the forward call's tensors itself.
// A batch's gradient is packed. Not for users, who have vjp.
namespace jagged::detail {
#pragma GCC visibility push(default)

struct AttentionBackward {
  // What the forward call gave. Pointwise attention is the call without it.
  std::optional<AttentionResult> result;
  JaggedTensor of_output;
  std::optional<JaggedTensor> of_lse;
  // Whether alibi_slopes, sinks, relative_bias and bias get gradients.
  std::array<bool, 4> wanted;
};

// The gradients of the query, the key, the value, and then the wanted options. The first three of
// those give float32, and the bias gives its innermost batch's.
Values attention_gradients(const JaggedTensor& query, const JaggedTensor& key,
                           const JaggedTensor& value, const AttentionOptions& options,
                           const AttentionBackward& backward);

// Of the queries and of the documents, where wanted. With `groups`, `documents` is the innermost
// batch of each query's own.
Values maxsim_gradients(const JaggedTensor& queries, const JaggedTensor& documents,
                        const std::optional<Ragged>& groups, const Value& of_scores,
                        std::array<bool, 2> wanted);

#pragma GCC visibility pop
}  // namespace jagged::detail
