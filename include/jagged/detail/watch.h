#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "jagged/tensor.h"

// How a binding helps programs to notice writes to another library's memory. Not for users.
namespace jagged::detail {
#pragma GCC visibility push(default)

// For a tensor that has just been borrowed. `version` changes whenever its owner writes to it.
void set_version_source(const Tensor& borrowed, std::function<int64_t()> version);

// Given a view of borrowed memory that its owner has since moved, the same view of the new memory.
using Relocator = std::function<std::optional<Tensor>(const Tensor& view)>;
void set_relocator(const Tensor& borrowed, Relocator relocator);
// None if it is still where it was.
std::optional<Tensor> relocated(const Tensor& x);

// In a trace: whether x is, or may be, a view of `base`.
bool is_traced_view_of(const Tensor& x, const Tensor& base);

struct WatchedTensors {
  // Whether one of them has been seen to change.
  std::function<bool()> were_written;
  std::function<bool(const Tensor&)> overlap;
};
WatchedTensors watch_for_writes(std::vector<Tensor> tensors);

#pragma GCC visibility pop
}  // namespace jagged::detail
