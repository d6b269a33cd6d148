#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <utility>

namespace jagged {
#pragma GCC visibility push(default)

namespace detail {
struct Access;
}

// The size of a ragged dimension. Two are equal exactly when their lists of lengths are, however
// they were built and wherever the sequences lie.
class NestedInt {
 public:
  struct [[gnu::visibility("hidden")]] Impl;

  // Copied, never moved, so that no NestedInt is ever without its lengths.
  NestedInt(const NestedInt&) = default;
  NestedInt& operator=(const NestedInt&) = default;
  ~NestedInt() = default;

  // The 0 of `j0`: a label for printing, which differs from run to run.
  int64_t id() const;

  friend bool operator==(const NestedInt& a, const NestedInt& b);

 private:
  friend struct detail::Access;
  explicit NestedInt(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  const Impl& impl() const { return *impl_; }

  std::shared_ptr<const Impl> impl_;
};

std::ostream& operator<<(std::ostream& stream, const NestedInt& size);

#pragma GCC visibility pop
}  // namespace jagged
