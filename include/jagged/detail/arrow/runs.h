#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "jagged/detail/arrow/abi.h"

// The slots of one level that belong to a column. Slices, chunks, views and what nulls hide all
// come down to which runs there are, and values can be shared exactly when there is one.
namespace jagged::detail::arrow {

struct Run {
  // Null for slots that are null.
  const ArrowArray* array = nullptr;
  // In the array's buffers, so with its offset added.
  int64_t begin = 0;
  int64_t count = 0;

  int64_t end() const { return begin + count; }
};
using Runs = std::vector<Run>;

// Adds `count` slots of `array`, from its logical index `first`.
inline void append(Runs& runs, const ArrowArray& array, int64_t first, int64_t count) {
  if (count == 0) return;
  const int64_t begin = array.offset + first;
  if (!runs.empty() && runs.back().array == &array && runs.back().end() == begin) {
    runs.back().count += count;
  } else {
    runs.push_back({.array = &array, .begin = begin, .count = count});
  }
}

inline bool bit_at(const void* bitmap, int64_t index) {
  return (static_cast<const uint8_t*>(bitmap)[index >> 3] >> (index & 7) & 1) != 0;
}

// The first index from `begin` whose bit is `wanted`, or else `end`.
inline int64_t find_bit(const void* bitmap, int64_t begin, int64_t end, bool wanted) {
  const uint64_t flip = wanted ? 0 : ~uint64_t{0};
  int64_t at = begin;
  for (; (at | 63) < end; at = (at | 63) + 1) {
    const uint64_t rest = (load<uint64_t>(bitmap, at >> 6) ^ flip) >> (at & 63);
    if (rest != 0) return at + std::countr_zero(rest);
  }
  // The bitmap may end before this word does.
  while (at < end && bit_at(bitmap, at) != wanted) ++at;
  return at;
}

// Calls visit(part, position) for each part of the runs that is all valid or all null. `position`
// counts the slots before it. It is flattened because Python modules are optimised for size.
template <class Visit>
[[gnu::flatten]] void split_at_nulls(const Runs& runs, const Visit& visit) {
  int64_t position = 0;
  for (const Run& run : runs) {
    // A null_count of -1 means that nobody has counted.
    const void* validity =
        run.array != nullptr && run.array->null_count != 0 ? run.array->buffers[0] : nullptr;
    for (int64_t begin = run.begin; begin < run.end();) {
      const bool is_valid = validity == nullptr || bit_at(validity, begin);
      const int64_t end =
          validity == nullptr ? run.end() : find_bit(validity, begin, run.end(), !is_valid);
      visit(Run{.array = is_valid ? run.array : nullptr, .begin = begin, .count = end - begin},
            position + (begin - run.begin));
      begin = end;
    }
    position += run.count;
  }
}

}  // namespace jagged::detail::arrow
