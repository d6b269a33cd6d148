#pragma once

#include <concepts>
#include <cstdint>
#include <variant>

namespace jagged {
#pragma GCC visibility push(default)

// A number given to an operation. Integers stay exact, which a double would not keep them.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value) : value_(static_cast<int64_t>(value)) {
    if (std::unsigned_integral<T> && std::get<int64_t>(value_) < 0) {
      value_ = static_cast<double>(value);
    }
  }
  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}

  const std::variant<int64_t, double>& value() const { return value_; }

 private:
  std::variant<int64_t, double> value_;
};

#pragma GCC visibility pop
}  // namespace jagged
