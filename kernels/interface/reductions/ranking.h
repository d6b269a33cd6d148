#pragma once

#include <bit>
#include <cstdint>

// Elements of any dtype in one total order, for the kernels that select.
namespace jagged::kernels {

// Unsigned integers in the order of the numbers. The two zeros are equal, and NaN is last.
constexpr uint64_t order_key(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return UINT32_MAX;
  return bits == magnitude ? 0x80000000U + magnitude : 0x80000000U - magnitude;
}
constexpr uint64_t order_key(int64_t x) { return static_cast<uint64_t>(x) ^ (uint64_t{1} << 63); }

// An element's key, which is the higher the more it is wanted, and its row. The default is a
// stand-in that every element precedes.
struct Ranked {
  uint64_t key = 0;
  int64_t row = INT64_MAX;

  template <class Number>
  static constexpr Ranked of(Number x, int64_t row, bool largest) {
    return {largest ? order_key(x) : ~order_key(x), row};
  }
  constexpr bool is_element() const { return row != INT64_MAX; }
  constexpr bool precedes(const Ranked& other) const {
    return key > other.key || (key == other.key && row < other.row);
  }
};

}  // namespace jagged::kernels
