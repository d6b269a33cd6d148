#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "jagged/nested_int.h"

namespace jagged {
#pragma GCC visibility push(default)

namespace detail {
enum class Relation : uint8_t { eq, ne, lt, le, gt, ge };
}

// A size: a plain integer, the nested int of a ragged dimension, or in a trace an expression over
// its symbols. There, each comparison and each value() records a guard.
class SymInt {
 public:
  SymInt() = default;
  // Not from a bool: x[true] is no index.
  template <std::integral T>
  requires(!std::same_as<T, bool>) SymInt(T value) : value_(static_cast<int64_t>(value)) {
    // SIZE_MAX must not turn into -1, which has a meaning of its own.
    if (std::unsigned_integral<T> && value_ < 0) value_ = std::numeric_limits<int64_t>::max();
  }
  SymInt(const NestedInt& nested);

  bool is_nested() const { return object_ && value_ == kNested; }
  // Whether it is an integer that may differ between the calls of a trace.
  bool is_symbolic() const { return object_ && varies(); }

  // Each throws if this is the other kind.
  int64_t value() const { return object_ ? pinned() : value_; }
  NestedInt nested_int() const;

  explicit operator int64_t() const { return value(); }

  friend bool operator==(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ == b.value_ : decide(a, Relation::eq, b);
  }
  friend bool operator!=(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ != b.value_ : decide(a, Relation::ne, b);
  }
  // Nested ints have no order, so these throw for them.
  friend bool operator<(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ < b.value_ : decide(a, Relation::lt, b);
  }
  friend bool operator<=(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ <= b.value_ : decide(a, Relation::le, b);
  }
  friend bool operator>(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ > b.value_ : decide(a, Relation::gt, b);
  }
  friend bool operator>=(const SymInt& a, const SymInt& b) {
    return are_plain(a, b) ? a.value_ >= b.value_ : decide(a, Relation::ge, b);
  }

 private:
  friend struct detail::Access;
  using Relation = detail::Relation;
  static constexpr int64_t kNested = -1;

  SymInt(int64_t value, std::shared_ptr<const void> object)
      : value_(value), object_(std::move(object)) {}

  static bool are_plain(const SymInt& a, const SymInt& b) { return !a.object_ && !b.object_; }
  static bool decide(const SymInt& a, Relation relation, const SymInt& b);
  bool varies() const;
  int64_t pinned() const;

  // With an object: kNested, or else the number of one of its expressions.
  int64_t value_ = 0;
  std::shared_ptr<const void> object_;
};

// These throw on a nested int, on overflow and on division by zero. Division rounds down.
SymInt operator+(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a);
SymInt operator*(const SymInt& a, const SymInt& b);
SymInt operator/(const SymInt& a, const SymInt& b);
SymInt operator%(const SymInt& a, const SymInt& b);

// Unlike std::min and std::max, these compare nothing, and so record no guard.
SymInt sym_min(const SymInt& a, const SymInt& b);
SymInt sym_max(const SymInt& a, const SymInt& b);

using Shape = std::vector<SymInt>;

std::ostream& operator<<(std::ostream& stream, const SymInt& size);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

#pragma GCC visibility pop
}  // namespace jagged
