#pragma once

#include <concepts>
#include <cstdint>

namespace jagged {
#pragma GCC visibility push(default)

// A parameter that takes the number of a dimension, which counts from the end if it is negative.
class Dim {
 public:
  constexpr Dim(int64_t dim = 0) : dim_(dim) {}
  // In softmax(x, 0.7) or sum(x, true), the caller meant something else.
  template <std::floating_point T>
  Dim(T) = delete;  // A dimension is an integer.
  template <std::same_as<bool> T>
  Dim(T) = delete;  // A dimension is an integer.

  constexpr operator int64_t() const { return dim_; }

 private:
  int64_t dim_;
};

#pragma GCC visibility pop
}  // namespace jagged
