#pragma once

#include <cstdint>
#include <utility>

#include "kernels/cpu/prefetch.h"

namespace jagged::kernels::cpu {

// Two runs of rows that take turns.
struct Turns {
  uintptr_t first;
  uintptr_t second;
  int64_t pitch;

  [[gnu::always_inline]] uintptr_t next_row() {
    const uintptr_t row = first;
    first = std::exchange(second, row + pitch);
    return row;
  }
};

// Deals out the next block of keys and values to the tiles that read this one.
class NextBlock {
 public:
  // Where a block's keys and values are each one piece of memory, both are walked in order and in
  // turns, which the hardware's own prefetcher follows best.
  static NextBlock in_order(uintptr_t keys, uintptr_t values) { return {true, keys, values}; }
  // Otherwise each tile fetches what it will read itself, this many bytes on.
  static NextBlock at_distance(uintptr_t bytes) { return {false, bytes, 0}; }

  // For a tile that reads `columns` of each of `count` rows.
  template <class Rows>
  [[gnu::always_inline]] Turns in_place_of(const Rows& rows, int64_t count, int64_t columns) {
    constexpr int64_t kBytes = sizeof(*rows.data);
    if (!is_in_order_) {
      const uintptr_t first = address_of(rows.data) + at_;
      return {first, first + rows.pitch * kBytes, 2 * rows.pitch * kBytes};
    }
    const Turns turns{at_, other_, columns * kBytes};
    at_ += count / 2 * turns.pitch;
    other_ += count / 2 * turns.pitch;
    return turns;
  }

 private:
  NextBlock(bool is_in_order, uintptr_t at, uintptr_t other)
      : is_in_order_(is_in_order), at_(at), other_(other) {}

  bool is_in_order_;
  uintptr_t at_;
  uintptr_t other_;
};

}  // namespace jagged::kernels::cpu
