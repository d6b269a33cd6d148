#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/attention/sequence.h"
#include "kernels/cpu/prefetch.h"

namespace jagged::kernels::cpu {

// Prefetches whole tokens in the order of memory, a little at each step of a tile's inner loop. It
// is for work that needs a cache line every few multiply-adds, where even Lookahead's small bursts
// would stall the arithmetic.
class ReadAhead {
 public:
  // What one tile does at each of its steps.
  struct Cursor {
    uintptr_t address;
    int64_t stride;

    [[gnu::always_inline]] void operator()() {
      prefetch(address);
      prefetch(address + stride);
      address += 2 * stride;
    }
  };

  void clear() { count_ = 0; }

  // Queues the first `heads` heads of some tokens, unless they are a small part of their memory.
  void add(const SequenceHeads& x, Span tokens, int64_t heads) {
    const int64_t used = heads * x.size;
    if (x.data == nullptr || tokens.empty() || x.token_stride < used || x.token_stride > 4 * used)
      return;
    const int64_t bytes = element_size(x.dtype);
    const uintptr_t begin = address_of(x.data) + tokens.begin * x.token_stride * bytes;
    const Range range{begin, begin + ((tokens.size() - 1) * x.token_stride + used) * bytes};
    // Queries, keys and values are often views of one tensor.
    if (count_ > 0 && range.begin <= ranges_[count_ - 1].end &&
        ranges_[count_ - 1].begin <= range.end) {
      Range& last = ranges_[count_ - 1];
      last = {std::min(last.begin, range.begin), std::max(last.end, range.end)};
    } else if (count_ < kRanges) {
      ranges_[count_++] = range;
    }
  }

  void add(const SequenceRuns& x, Span tokens, int64_t heads) {
    while (!tokens.empty()) {
      const Run run = x.first(tokens);
      add(run.heads, run.tokens, heads);
      tokens.begin += run.tokens.size();
    }
  }

  // Paces the queue to empty in about so many steps of inner loops.
  void spread_over(int64_t steps) {
    int64_t bytes = 0;
    for (int i = 0; i < count_; ++i)
      bytes += static_cast<int64_t>(ranges_[i].end - ranges_[i].begin);
    stride_ = std::min(bytes / (2 * steps + 1) + 1, kCacheLine);
  }

  // For a tile of `depth` steps. The ranges take turns, since memory serves several streams faster
  // than one.
  [[gnu::always_inline]] Cursor during(int64_t depth) {
    if (count_ == 0) return {address_of(this), 0};
    turn_ = turn_ + 1 < count_ ? turn_ + 1 : 0;
    Range& range = ranges_[turn_];
    const Cursor cursor{range.begin, stride_};
    range.begin += 2 * stride_ * depth;
    if (range.begin >= range.end) range = ranges_[--count_];
    return cursor;
  }

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
  };

  // Queries, output, and the keys and values of a short sequence in pages of 8.
  static constexpr int kRanges = 16;
  std::array<Range, kRanges> ranges_;
  int count_ = 0;
  int turn_ = 0;
  int64_t stride_ = 0;
};

}  // namespace jagged::kernels::cpu
