#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/attention/sequence.h"
#include "kernels/cpu/prefetch.h"

namespace jagged::kernels::cpu {

// Prefetches what a kernel needs next, a few cache lines between one tile and the next. The
// hardware does not follow a head from token to token, and a burst of requests would stall the
// arithmetic that is meant to hide them.
class Lookahead {
 public:
  void clear() {
    current_ = 0;
    count_ = 0;
    offset_ = 0;
    pieces_ = 0;
  }

  // Queues some heads of some tokens, if they are one piece of memory in each token.
  void add(const SequenceHeads& x, Span tokens, Span heads) {
    if (tokens.empty() || heads.empty() || x.feature_stride != 1 || count_ == kRegions) return;
    if (heads.size() > 1 && x.head_stride != x.size) return;
    const int64_t bytes = element_size(x.dtype);
    const int64_t first = (tokens.begin * x.token_stride + heads.begin * x.head_stride) * bytes;
    // A row that starts inside a line shares that line with the head before it.
    const Region region{address_of(x.data + first) + kCacheLine - 1, x.token_stride * bytes,
                        heads.size() * x.size * bytes, tokens.size()};
    regions_[count_++] = region;
    pieces_ += region.rows * ((region.row_bytes + kPiece - 1) / kPiece);
  }

  void add(const SequenceRuns& x, Span tokens, Span heads) {
    while (!tokens.empty()) {
      const Run run = x.first(tokens);
      add(run.heads, run.tokens, heads);
      tokens.begin += run.tokens.size();
    }
  }

  // Paces the queue to empty in about `steps` calls of step().
  void spread_over(int64_t steps) { pieces_per_step_ = pieces_ / steps + 1; }

  [[gnu::always_inline]] void step() {
    if (current_ == count_) return;
    Region& region = regions_[current_];
    uintptr_t row = region.row;
    int64_t offset = offset_;
    for (int64_t left = pieces_per_step_; left > 0; --left) {
      for (int64_t line = 0; line < kPiece; line += kCacheLine) prefetch(row + offset + line);
      offset += kPiece;
      if (offset < region.row_bytes) continue;
      offset = 0;
      row += region.pitch;
      if (--region.rows == 0) {
        ++current_;
        break;
      }
    }
    region.row = row;
    offset_ = offset;
  }

  // As in ReadAhead, but all is done before the tile begins.
  [[gnu::always_inline]] auto during(int64_t /*depth*/) {
    step();
    return [] {};
  }

 private:
  static constexpr int64_t kPiece = 4 * kCacheLine;

  struct Region {
    uintptr_t row;
    int64_t pitch;
    int64_t row_bytes;
    int64_t rows;
  };

  // Queries, output, and the keys and values of the longest block in pages of 8. Left unset, since
  // each sequence makes a queue.
  static constexpr int kRegions = 40;
  std::array<Region, kRegions> regions_;
  int current_ = 0;
  int count_ = 0;
  int64_t offset_ = 0;
  int64_t pieces_ = 0;
  int64_t pieces_per_step_ = 1;
};

}  // namespace jagged::kernels::cpu
