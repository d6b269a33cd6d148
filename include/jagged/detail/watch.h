#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "jagged/tensor.h"

// How a binding helps programs to notice writes to another library's memory. Not for users.
namespace jagged::detail {
#pragma GCC visibility push(default)

// For a tensor that has just been borrowed. `version` changes whenever its owner writes to it.
void set_version_source(const Tensor& borrowed, std::function<int64_t()> version);

// Gives a test of whether one of them has been seen to change since.
std::function<bool()> watch_for_writes(std::vector<Tensor> tensors);

#pragma GCC visibility pop
}  // namespace jagged::detail
