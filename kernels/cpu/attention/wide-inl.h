// Attention with query rows across the lanes, on any number of keys.
#if defined(JAGGED_CPU_ATTENTION_WIDE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_WIDE_INL_H
#undef JAGGED_CPU_ATTENTION_WIDE_INL_H
#else
#define JAGGED_CPU_ATTENTION_WIDE_INL_H
#endif

#include <bit>

#include "kernels/cpu/attention/sequence_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

static_assert(kRowQuantum % kTileRows == 0);

class WideKernel : SequenceKernel {
 public:
  using SequenceKernel::SequenceKernel;

  // Many rows are bound by arithmetic, and take one KV head at a time. A few are bound by reading,
  // and take all heads through each block of keys, which reads them in the order of memory.
  void run(Span kv_heads, Span rows) {
    for (int64_t first = rows.begin; first < rows.end; first += work_.rows) {
      const Span some = rows.within({first, first + work_.rows});
      rows_ = some.size();
      const int64_t step = has_few_rows() ? work_.rows / pitch() : 1;
      for (int64_t head = kv_heads.begin; head < kv_heads.end; head += step) {
        const Span heads = kv_heads.within({head, head + step});
        if (head == kv_heads.begin || heads.size() < step) {
          variant_.list_rows(heads.size(), some, heads.size() == 1 ? rows_ : pitch());
        }
        attend(heads, kv_heads.within({heads.end, heads.end + step}));
      }
    }
  }

 private:
  // Some rows of one KV head, and where they lie among the rows in flight.
  struct RowTile {
    Span rows;
    int64_t offset = 0;

    Span in_flight() const { return {offset + rows.begin, offset + rows.end}; }
  };

  bool has_few_rows() const { return x_.rows <= kFewRows; }
  // Rows in flight for each head.
  int64_t pitch() const { return (rows_ + kTileRows - 1) / kTileRows * kTileRows; }

  // With all heads, a block should stay in the second cache until it is used.
  int64_t block_size() const {
    if (!has_few_rows()) return kWideKeyBlock;
    constexpr int64_t kBytes = 256 << 10;
    const int64_t token_bytes =
        args_.kv_heads() * (x_.key.size() + x_.value.size()) * element_size(x_.query.dtype);
    const auto fitting =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(kBytes / token_bytes)));
    return std::clamp(fitting, kNarrowKeyBlock, kWideKeyBlock);
  }

  void attend(Span heads, Span next_heads) {
    const Span rows{0, rows_};
    start(heads);
    takes_whole_tokens_ = has_few_rows() && heads.size() == args_.kv_heads();
    for (int64_t i = 0; i < heads.size(); ++i) {
      for_each_block(rows, kTileRows, [&](Span some) HWY_ATTR { start_tile({some, i * pitch()}); });
    }
    const Span all = visible(rows);
    // A document's blocks count from its own first key.
    const int64_t origin = mask().has_ranges() ? x_.keys.begin : 0;
    for_each_block(all, block_size(), origin, [&](Span whole) HWY_ATTR {
      const Span block = mask().visible(rows, whole);
      if (block.empty()) return;
      takes_whole_tokens_ ? read_past(whole, all) : look_past(whole, all, heads, next_heads);
      for (int64_t i = 0; i < heads.size(); ++i) attend_block(block, heads.begin + i, i * pitch());
    });
    softmax_.finish(x_.output);
  }

  void start_tile(const RowTile& tile) {
    float* const to = queries(tile);
    transpose_queries(tile.in_flight(), 1, 0, scores_pairs() ? 1 : variant_.query_scale(), to);
    if (scores_pairs()) pair_rows<kTileRows>(to, x_.query.size, to);
    if (visible(tile.rows).empty()) clear_sums(tile.in_flight());
  }

  void attend_block(Span block, int64_t head, int64_t offset) {
    const Rows<const float> keys = scores_pairs() ? staged_pairs(x_.key, block, head, key_buffer())
                                                  : fetch(x_.key, block, head, key_buffer());
    const Rows<const float> values = fetch(x_.value, block, head, value_buffer());
    for_each_block({0, rows_}, kTileRows, [&](Span some) HWY_ATTR {
      const Span seen = mask().visible(some, block);
      if (seen.empty()) return;
      const int64_t skipped = seen.begin - block.begin;
      const auto attend_with = [&](auto& ahead) HWY_ATTR {
        attend_tile({some, offset}, seen, keys.from(skipped), values.from(skipped), ahead);
      };
      takes_whole_tokens_ ? attend_with(read_ahead_) : attend_with(lookahead_);
    });
  }

  template <class Ahead>
  void attend_tile(const RowTile& tile, Span seen, Rows<const float> keys, Rows<const float> values,
                   Ahead& ahead) {
    const Rows<float> scores{work_.scores, kTileRows};
    const int64_t rows = tile.rows.size();
    const int64_t first = tile.in_flight().begin;
    const bool is_first = seen.begin == visible(tile.rows).begin;
    const Staircase stairs = mask().stairs(tile.rows, seen);
    if (scores_pairs()) {
      score_across_lanes<kBFloat16Terms>(
          {1, rows, seen.size(), pairs_in(x_.key.size()), stairs, variant_.query_scale()},
          {queries(tile), kTileRows}, keys, scores, ahead);
    } else {
      score_across_lanes({1, rows, seen.size(), x_.key.size(), stairs}, {queries(tile), kTileRows},
                         keys, scores, ahead);
    }
    softmax_.update(tile.in_flight(), seen, scores, lookahead_);
    add_weighted_values({1, rows, seen.size(), whole_vectors(x_.value.size()), stairs}, scores,
                        values, is_first ? nullptr : work_.rescale + first, sums().from(first),
                        ahead);
  }

  // Only the scores: the weights would have to be rounded to bfloat16, which costs accuracy.
  bool scores_pairs() const { return x_.query.dtype == DType::bfloat16 && multiplies_pairs(); }

  float* queries(const RowTile& tile) const {
    return work_.queries + tile.in_flight().begin / kTileRows * transposed_size();
  }

  // Rows that lie a power of two apart evict each other from the cache, so a block that several
  // tiles will read is copied first.
  Rows<const float> fetch(const SequenceRuns& x, Span block, int64_t head,
                          Rows<float> buffer) const {
    return rows_ <= kRowQuantum ? as_floats(x, block, {head, head + 1}, buffer)
                                : staged(x, block, {head, head + 1}, buffer);
  }

  // Queues the next block; after the last, the output and what the next heads start with.
  void look_past(Span block, Span keys, Span heads, Span next_heads) {
    lookahead_.clear();
    const bool is_last = block.end == keys.end;
    if (is_last) {
      const Span tokens{in_flight().token(0), in_flight().token(rows_ - 1) + 1};
      lookahead_.add(x_.output.values, tokens, query_heads(heads));
      lookahead_.add(x_.query, tokens, query_heads(next_heads));
    }
    const int64_t first = is_last ? keys.begin : block.end;
    const Span next = keys.within({first, first + block_size()});
    lookahead_.add(x_.key, next, is_last ? next_heads : heads);
    lookahead_.add(x_.value, next, is_last ? next_heads : heads);
    lookahead_.spread_over(lane_tiles({heads.size(), rows_, block.size(), 0}) +
                           value_tiles({heads.size(), rows_, 0, x_.value.size()}));
  }

  void read_past(Span block, Span keys) {
    const int64_t heads = args_.kv_heads();
    const Span next = keys.within({block.end, block.end + block_size()});
    read_ahead_.clear();
    read_ahead_.add(x_.key, next, heads);
    read_ahead_.add(x_.value, next, heads);
    read_ahead_.spread_over(
        inner_steps({heads, rows_, block.size(), x_.key.size()}, x_.value.size()));
  }

  // Of each head in flight.
  int64_t rows_ = 0;
  bool takes_whole_tokens_ = false;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
