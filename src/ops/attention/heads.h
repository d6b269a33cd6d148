#pragma once

#include <algorithm>
#include <string_view>

#include "jagged/jagged_tensor.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/ir/op.h"
#include "src/ops/operand.h"

// What attention and the merging of its results share: tensors of heads, in either layout.
namespace jagged {

inline void check_heads(std::string_view operation, std::string_view what, const JaggedTensor& x) {
  if (x.dim() != 4 || x.ragged_dim() > 2) {
    fail(operation, "{} must be [B, j, H, D] or [B, H, j, D], not {}", what, x);
  }
  check_computable(operation, x, DType::float32);
  if (!is_floating_point(x.dtype()))
    fail(operation, "{} must be f32, f16 or bf16, not {}", what, x);
}

// No sequence of x is longer, by what the host knows.
inline int64_t longest_possible(const JaggedTensor& x) {
  return std::min(length_bound(x.ragged()), packed_capacity(x).value());
}

// Between [B, j, H, D], which the primitives give, and the layout of `like`.
inline JaggedTensor swap_layout(const JaggedTensor& x, const JaggedTensor& like) {
  return like.ragged_dim() == 2 ? transpose(x, 1, 2) : x;
}

// An output with the tokens and heads of `query`, and then its log-sum-exp.
inline Types attention_types(const JaggedTensor& query, const SymInt& value_size) {
  const Ragged packed = query.ragged().packed();
  const SymInt capacity = packed_capacity(query);
  return {JaggedType{{query.dtype(), {capacity, head_count(query), value_size}}, packed},
          JaggedType{{DType::float32, {capacity, head_count(query)}}, packed}};
}

}  // namespace jagged
