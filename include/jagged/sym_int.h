#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <optional>
#include <vector>

#include "jagged/nested_int.h"

namespace jagged {

// A size: a plain integer, or the nested int of a ragged dimension.
class SymInt {
 public:
  SymInt() = default;
  template <std::integral T>
  SymInt(T value) : value_(static_cast<int64_t>(value)) {
    // SIZE_MAX must not turn into -1, which has a meaning of its own.
    if (std::unsigned_integral<T> && value_ < 0) value_ = std::numeric_limits<int64_t>::max();
  }
  SymInt(const NestedInt& nested) : nested_(nested) {}

  bool is_nested() const { return nested_.has_value(); }

  // Each throws if this is the other kind.
  int64_t value() const {
    if (nested_) fail_as_integer();
    return value_;
  }
  NestedInt nested_int() const;

  explicit operator int64_t() const { return value(); }

  friend bool operator==(const SymInt&, const SymInt&) = default;
  // Nested ints have no order, so this throws for them.
  friend std::strong_ordering operator<=>(const SymInt& a, const SymInt& b) {
    return a.value() <=> b.value();
  }

 private:
  [[noreturn]] void fail_as_integer() const;

  int64_t value_ = 0;
  std::optional<NestedInt> nested_;
};

// These throw on a nested int, on overflow and on division by zero. Division rounds down.
SymInt operator+(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a);
SymInt operator*(const SymInt& a, const SymInt& b);
SymInt operator/(const SymInt& a, const SymInt& b);
SymInt operator%(const SymInt& a, const SymInt& b);

using Shape = std::vector<SymInt>;

std::ostream& operator<<(std::ostream& stream, const SymInt& size);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace jagged
