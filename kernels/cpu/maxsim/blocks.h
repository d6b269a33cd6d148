#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "kernels/interface/linear/maxsim.h"

namespace jagged::kernels::cpu {

// The most tokens in a block. A document block is a whole number of register tiles.
inline constexpr int64_t kMaxQueryTokens = 128;
inline constexpr int64_t kMaxDocumentTokens = 48;

// The tokens of some sequences, a block at a time: for (TokenBlocks block(...); block.next();).
// A block runs on from one sequence into the next, so that short ones fill the tiles too.
class TokenBlocks {
 public:
  // What a block has of one sequence. An empty sequence has one part.
  struct Part {
    int64_t sequence;
    // The first of its tokens here: in the sequence, and in the block.
    int64_t token;
    int64_t position;
    int64_t size;
    bool is_last;
  };

  TokenBlocks(const TokenVectors& batch, Span sequences, int64_t most_tokens)
      : batch_(batch), left_(sequences), most_tokens_(most_tokens) {}

  bool next() {
    size_ = 0;
    part_count_ = 0;
    while (!left_.empty() && size_ < most_tokens_ && part_count_ < parts_.size()) {
      const int64_t rest = batch_.length(left_.begin) - next_token_;
      const int64_t taken = std::min(rest, most_tokens_ - size_);
      parts_[part_count_++] = {left_.begin, next_token_, size_, taken, taken == rest};
      size_ += taken;
      next_token_ = taken == rest ? 0 : next_token_ + taken;
      if (taken == rest) ++left_.begin;
    }
    return part_count_ > 0;
  }

  int64_t size() const { return size_; }
  std::span<const Part> parts() const { return {parts_.data(), part_count_}; }
  Matrix rows(const Part& part) const { return rows_from(part.sequence, part.token); }
  // Where the next block starts, or else this one.
  Matrix next_rows() const {
    return left_.empty() ? rows(parts_[0]) : rows_from(left_.begin, next_token_);
  }
  bool has_holes() const {
    const Part& last = parts_[part_count_ - 1];
    const int64_t* starts = batch_.tokens.starts;
    return starts[last.sequence] + last.token !=
           starts[parts_[0].sequence] + parts_[0].token + last.position;
  }

 private:
  Matrix rows_from(int64_t sequence, int64_t token) const {
    return matrix_of(batch_.tokens.rows).moved_by(batch_.tokens.offset(sequence, token));
  }

  const TokenVectors& batch_;
  Span left_;
  int64_t most_tokens_;
  int64_t next_token_ = 0;
  int64_t size_ = 0;
  size_t part_count_ = 0;
  std::array<Part, kMaxQueryTokens> parts_;
};

// How one thread's scratch memory is divided. It depends on the vectors' size alone.
struct MaxSimWorkspace {
  // A multiple of every instruction set's panel of query tokens.
  static constexpr int64_t kWidestPanel = 64;

  explicit MaxSimWorkspace(int64_t depth)
      : pitch((depth + 15) / 16 * 16),
        query_tokens(depth <= 256 ? kMaxQueryTokens : kWidestPanel) {}

  int64_t floats() const { return 2 * query_tokens * pitch + kMaxDocumentTokens * query_tokens; }

  // The query block, with its tokens across the lanes.
  float* panels() const { return memory; }
  // [tokens, pitch]: a block that cannot be read where it lies.
  float* staged() const { return memory + query_tokens * pitch; }
  // [document tokens, query tokens] of two blocks.
  float* products() const { return memory + 2 * query_tokens * pitch; }

  int64_t pitch;
  // In a block, which should stay in the second cache.
  int64_t query_tokens;
  float* memory = nullptr;
};

}  // namespace jagged::kernels::cpu
