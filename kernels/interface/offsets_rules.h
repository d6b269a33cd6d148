#pragma once

#include <algorithm>
#include <cstdint>
#include <variant>

#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

// The rules that say where a batch's sequences lie, and what makes them invalid. The host and the
// GPU run the same ones. Each gives sequence i by extent(i), and the last offset by end(count).
namespace jagged::kernels {

struct Extent {
  int64_t start = 0;
  int64_t length = 0;
  Fault fault = {};
};

template <class... Numbers>
constexpr Extent invalid_extent(Problem problem, Numbers... numbers) {
  return {.fault = {problem, {numbers...}}};
}

// The caller's offsets, lengths, or both. Without offsets, the starts mean nothing.
struct FromLists {
  IntegerList offsets;
  IntegerList lengths;

  constexpr Extent extent(int64_t i) const {
    if (lengths.is_given() && lengths[i] < 0) {
      return invalid_extent(Problem::negative_length, i, lengths[i]);
    }
    if (!offsets.is_given()) return {0, lengths[i]};
    const int64_t start = offsets[i];
    const int64_t next = offsets[i + 1];
    if (start < 0) return invalid_extent(Problem::negative_offset, i, start);
    if (next < start) return invalid_extent(Problem::decreasing_offsets, i + 1, next, i, start);
    if (!lengths.is_given()) return {start, next - start};
    if (lengths[i] > next - start) {
      return invalid_extent(Problem::length_past_next_offset, i, lengths[i], start, i + 1, next);
    }
    return {start, lengths[i]};
  }
  constexpr Extent end(int64_t count) const {
    const int64_t last = offsets.is_given() ? offsets[count] : 0;
    if (last < 0) return invalid_extent(Problem::negative_offset, count, last);
    if (last > kMaxElements) return invalid_extent(Problem::offset_past_limit, count, last);
    return {last};
  }
};

// One sequence in each row of `width` tokens. Without starts, it is at one side of its row.
struct InRows {
  IntegerList starts;
  IntegerList lengths;
  bool pad_left = false;
  int64_t width = 0;
  // From one row's first token to the next one's.
  int64_t pitch = 0;
  int64_t capacity = 0;

  constexpr Extent extent(int64_t i) const {
    const int64_t length = lengths[i];
    if (length < 0) return invalid_extent(Problem::negative_length, i, length);
    if (!starts.is_given()) {
      if (length > width) return invalid_extent(Problem::longer_than_row, i, length, width);
      return {i * pitch + (pad_left ? width - length : 0), length};
    }
    const int64_t start = starts[i];
    if (start < 0) return invalid_extent(Problem::negative_start, i, start);
    if (length > width - start)
      return invalid_extent(Problem::past_end_of_row, i, length, start, width);
    return {i * pitch + start, length};
  }
  constexpr Extent end(int64_t /*count*/) const { return {capacity}; }
};

// The run of ones in each row of a mask.
struct ByMask {
  // With a stride of 1, to be indexed through the two below.
  IntegerList flags;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t width = 0;

  constexpr Extent extent(int64_t row) const {
    Span run;
    for (int64_t column = 0; column < width; ++column) {
      const int64_t flag = flags[row * row_stride + column * column_stride];
      if (flag == 0) continue;
      if (flag != 1) return invalid_extent(Problem::mask_not_binary, row, column, flag);
      if (run.empty()) run = {column, column};
      if (run.end != column) return invalid_extent(Problem::mask_with_gap, row, run.end);
      ++run.end;
    }
    return {row * width + run.begin, run.size()};
  }
  constexpr Extent end(int64_t count) const { return {count * width}; }
};

// A bound of a Python slice as a position from 0 to `size`.
constexpr int64_t clamp_bound(int64_t bound, int64_t size) {
  return bound < 0 ? std::max<int64_t>(bound + size, 0) : std::min(bound, size);
}

// Another batch's lists, which mean nothing unless they are valid.
struct BatchLists {
  int64_t count = 0;
  const int64_t* offsets = nullptr;
  const int64_t* lengths = nullptr;

  constexpr bool is_valid() const { return offsets[count] != kInvalidOffset; }
  constexpr Extent end() const {
    return is_valid() ? Extent{offsets[count]} : invalid_extent(Problem::invalid_ragged);
  }
};

// Python's start:stop of each sequence of another batch.
struct SliceOfEach {
  BatchLists whole;
  int64_t start = 0;
  int64_t stop = 0;

  constexpr Extent extent(int64_t i) const {
    if (!whole.is_valid()) return {};
    const int64_t first = clamp_bound(start, whole.lengths[i]);
    const int64_t last = clamp_bound(stop, whole.lengths[i]);
    return {whole.offsets[i] + first, std::max<int64_t>(last - first, 0)};
  }
  constexpr Extent end(int64_t /*count*/) const { return whole.end(); }
};

// The first counts[i] tokens of each sequence of another batch, or else the rest.
struct PartOfEach {
  BatchLists whole;
  IntegerList counts;
  bool is_head = true;

  constexpr Extent extent(int64_t i) const {
    if (!whole.is_valid()) return {};
    const int64_t head = counts[i];
    const int64_t length = whole.lengths[i];
    if (head < 0 || head > length)
      return invalid_extent(Problem::count_out_of_range, i, head, length);
    return is_head ? Extent{whole.offsets[i], head}
                   : Extent{whole.offsets[i] + head, length - head};
  }
  constexpr Extent end(int64_t /*count*/) const { return whole.end(); }
};

// Sequences of another batch. Their starts are in any order, so they serve only a copy's source.
struct PickedSequences {
  BatchLists from;
  IntegerList indices;

  constexpr Extent extent(int64_t i) const {
    if (!from.is_valid()) return {};
    const int64_t index = indices[i];
    if (index < 0 || index >= from.count) {
      return invalid_extent(Problem::sequence_out_of_range, i, index, from.count);
    }
    return {from.offsets[index], from.lengths[index]};
  }
  constexpr Extent end(int64_t /*count*/) const { return from.end(); }
};

// Each sequence of one batch followed by that of another. The starts mean nothing.
struct JoinedEach {
  BatchLists first;
  BatchLists second;

  constexpr Extent extent(int64_t i) const {
    if (!first.is_valid() || !second.is_valid()) return {};
    return {0, first.lengths[i] + second.lengths[i]};
  }
  constexpr Extent end(int64_t /*count*/) const {
    return first.is_valid() ? second.end() : first.end();
  }
};

// The lengths of several batches, end to end. The starts mean nothing.
struct ConcatenatedLengths {
  const int64_t* lengths = nullptr;
  int64_t batches = 0;
  const int64_t* last_offsets = nullptr;

  constexpr Extent extent(int64_t i) const { return {0, lengths[i]}; }
  constexpr Extent end(int64_t /*count*/) const {
    for (int64_t batch = 0; batch < batches; ++batch) {
      if (last_offsets[batch] == kInvalidOffset) return invalid_extent(Problem::invalid_ragged);
    }
    return {};
  }
};

using AnyOffsetsRule = std::variant<FromLists, InRows, ByMask, SliceOfEach, PartOfEach,
                                    PickedSequences, JoinedEach, ConcatenatedLengths>;

// What a run of sequences adds up to. A negative min marks an invalid one.
struct Summary {
  int64_t total = 0;
  int64_t min = INT64_MAX;
  int64_t max = 0;
  // The first sequences of those lengths.
  int64_t shortest = 0;
  int64_t longest = 0;

  static constexpr Summary of(int64_t sequence, int64_t length) {
    return {std::clamp<int64_t>(length, 0, kMaxElements + 1), length, length, sequence, sequence};
  }
  constexpr Summary followed_by(const Summary& next) const {
    return {std::min(total + next.total, kMaxElements + 1), std::min(min, next.min),
            std::max(max, next.max), next.min < min ? next.shortest : shortest,
            next.max > max ? next.longest : longest};
  }
};

// What the caller says of the lengths.
struct LengthHints {
  static constexpr int64_t kNothing = -1;

  int64_t min = kNothing;
  int64_t max = kNothing;
  int64_t bound = kNothing;

  constexpr Fault check(const Summary& all, int64_t count) const {
    if (all.total > kMaxElements) return {Problem::total_past_limit, {all.longest, all.max}};
    if (count == 0) {
      const int64_t length = std::max(min, max);
      return length > 0 ? Fault{Problem::stated_for_no_sequences, {length}} : Fault{};
    }
    if (min != kNothing && min != all.min)
      return {Problem::wrong_min, {min, all.shortest, all.min}};
    if (max != kNothing && max != all.max) {
      return {max < all.max ? Problem::max_too_small : Problem::max_too_large,
              {max, all.longest, all.max}};
    }
    if (bound != kNothing && bound < all.max) {
      return {Problem::bound_too_small, {bound, all.longest, all.max}};
    }
    return {};
  }
};

// Runs a rule, on a GPU only. After a fault, the last of both lists of offsets is kInvalidOffset.
struct BuildOffsetsArgs {
  AnyOffsetsRule rule;
  LengthHints hints;
  int64_t count = 0;
  int64_t* lengths = nullptr;
  int64_t* packed_offsets = nullptr;
  // Null if not wanted.
  int64_t* offsets = nullptr;
};
JAGGED_DECLARE_KERNEL(build_offsets, BuildOffsetsArgs);

}  // namespace jagged::kernels
