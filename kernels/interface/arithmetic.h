#pragma once

#include <cstdint>

namespace jagged::kernels {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The first of `begin` to `end` for which is_past is true, or else `end`. It must stay true after.
template <class Predicate>
constexpr int64_t find_first(int64_t begin, int64_t end, const Predicate& is_past) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (is_past(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

// The sequence, from `first` to `last`, that holds a token of a packed batch.
constexpr int64_t sequence_of(const int64_t* packed_offsets, int64_t token, int64_t first,
                              int64_t last) {
  return find_first(first, last, [&](int64_t i) { return packed_offsets[i + 1] > token; });
}

}  // namespace jagged::kernels
