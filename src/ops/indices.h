#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "jagged/tensor.h"

// Lists of offsets and lengths that arrive as tensors. `what` names the list in messages.
namespace jagged {

// Throws unless `list` is 1-D and int32 or int64.
void check_indices(std::string_view operation, std::string_view what, const Tensor& list);

// The entries of a checked list. Throws if one is negative.
std::vector<int64_t> read_indices(std::string_view operation, std::string_view what,
                                  const Tensor& list);

}  // namespace jagged
