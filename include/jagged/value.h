#pragma once

#include <variant>
#include <vector>

#include "jagged/jagged_tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// What an operation takes or gives: whatever may differ from batch to batch. Monostate is an absent
// option.
using Value = std::variant<std::monostate, Tensor, JaggedTensor, Ragged, SymInt>;
using Values = std::vector<Value>;

#pragma GCC visibility pop
}  // namespace jagged
