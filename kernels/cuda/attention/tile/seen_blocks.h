#pragma once

#include "kernels/cuda/attention/variant.h"

// Skipping the blocks in which the ranges hide every key from every query.
namespace jagged::kernels::cuda {

// A bit for each of 32 blocks.
struct BlockBits {
  // Whether some query may see some key.
  uint32_t seen = 0;
  // Whether the ranges surely hide nothing.
  uint32_t whole = kAllLanes;
};

// One lane's share of the blocks of keys from `first_key`, for the rows from `first_row`.
template <int kKeys, class Variant>
JAGGED_DEVICE BlockBits survey_keys(Variant variant, const QueryRows& rows, int first_row,
                                    int first_key) {
  const auto blocks = [&](Span keys, int round_begin, int round_end) -> uint32_t {
    keys = keys.within({first_key, rows.key_end});
    if (keys.empty()) return 0;
    return bits_of({static_cast<int>(keys.begin - first_key + round_begin) / kKeys,
                    static_cast<int>(keys.end - first_key + round_end) / kKeys},
                   {0, kLanes});
  };
  BlockBits bits;
  JAGGED_NO_UNROLL
  for (int token = rows.token(first_row) + lane_index(); token <= rows.token(rows.row_end - 1);
       token += kLanes) {
    const int position = rows.first_position + token;
    const Span window{variant.first_in_window(position), variant.last_in_window(position) + 1};
    uint32_t whole = 0;
    JAGGED_NO_UNROLL
    for (int64_t i = 0; i < variant.ranges_per_query(); ++i) {
      const Span range = variant.range(rows.sequence, token, i);
      bits.seen |= blocks(range.within(window), 0, kKeys - 1);
      whole |= blocks(range, kKeys - 1, 0);
    }
    bits.whole &= whole;
  }
  return bits;
}

// A task's way through blocks of kStep keys or rows. Every warp finds the same by itself, 32 blocks
// at a time, so that no barrier is needed.
template <int kStep>
class SeenBlocks {
 public:
  // The start of the first block from `from` that is seen, or else a number of at least `end`.
  // `from` grows by whole blocks from call to call. survey(first) gives a lane's share of
  // BlockBits.
  template <class Survey>
  JAGGED_DEVICE int seek(int from, int end, const Survey& survey) {
    JAGGED_NO_UNROLL
    for (; from < end; from = first_ + kSpan) {
      if (from >= first_ + kSpan) {
        first_ = from;
        bits_ = survey(from);
        JAGGED_UNROLL
        for (int mask = 1; mask < kLanes; mask *= 2) {
          bits_.seen |= shuffle_xor(bits_.seen, mask);
          bits_.whole &= shuffle_xor(bits_.whole, mask);
        }
      }
      const uint32_t ahead = bits_.seen >> (from - first_) / kStep;
      if (ahead != 0) return from + trailing_zeros(ahead) * kStep;
    }
    return from;
  }

  // For the block that was found last.
  JAGGED_DEVICE bool is_whole(int block) const {
    return (bits_.whole >> ((block - first_) / kStep & (kLanes - 1)) & 1) != 0;
  }

 private:
  static constexpr int kSpan = kLanes * kStep;

  int first_ = -kSpan;
  BlockBits bits_;
};

}  // namespace jagged::kernels::cuda
