// Attention for a few query rows, as in decoding. It is bound by reading keys and values, so it
// takes a few tokens at a time for all heads, which reads them once and in the order of memory.
#if defined(JAGGED_CPU_ATTENTION_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_NARROW_INL_H
#undef JAGGED_CPU_ATTENTION_NARROW_INL_H
#else
#define JAGGED_CPU_ATTENTION_NARROW_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/attention/sequence_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

class NarrowKernel : SequenceKernel {
 public:
  using SequenceKernel::SequenceKernel;

  void run(Span kv_heads) {
    const int64_t step = work_.rows / x_.rows;
    for (int64_t first = kv_heads.begin; first < kv_heads.end; first += step) {
      attend(kv_heads.within({first, first + step}));
    }
  }

 private:
  void attend(Span heads) {
    softmax_.list_rows(heads.size(), {0, x_.rows}, x_.rows);
    softmax_.start(query_heads(heads).begin);
    const Span rows{0, softmax_.count()};
    const Span keys = visible(rows);
    if (keys.empty()) clear_sums(rows);
    const Rows<const float> queries = load_queries();
    const Rows<float> scores{work_.scores, whole_vectors(rows.size())};
    // The spare lanes are never scored, and must not hold what would be slow to compute with.
    std::fill(scores[0], scores[std::clamp<int64_t>(keys.size(), 0, kNarrowKeyBlock)], 0.0F);

    const int64_t step = block_size();
    for_each_block(keys, step, [&](Span block) HWY_ATTR {
      const Product scoring{heads.size(), x_.rows, block.size(), whole_vectors(x_.key.size())};
      const Product weighing{heads.size(), x_.rows, block.size(), whole_vectors(x_.value.size())};
      fetch_during(dot_tiles(scoring), x_.value, block, heads);
      for_each_head(x_.key, block, heads, key_buffer(), [&](int64_t row, auto head_keys) HWY_ATTR {
        score_by_dots(scoring, queries.from(row), head_keys, scores.from(0, row), lookahead_);
      });
      fetch_during(value_tiles(weighing), x_.key, keys.within({block.end, block.end + step}),
                   heads);
      softmax_.update(rows, block, scores, lookahead_);
      for_each_head(x_.value, block, heads, value_buffer(), [&](int64_t row, auto values) HWY_ATTR {
        add_weighted_values(weighing, scores.from(0, row), values,
                            block.begin == keys.begin ? nullptr : work_.rescale + row,
                            sums().from(row), lookahead_);
      });
    });
    softmax_.finish(x_.output);
  }

  // Prefetched lines should still be in the first cache when they are used. Many rows need the
  // longer block, to pay for reloading their sums.
  int64_t block_size() const {
    const int64_t token_bytes = args_.kv_heads() * x_.key.size() * element_size(x_.query.dtype);
    return x_.rows <= 4 && token_bytes >= 2048 ? kNarrowKeyBlock / 2 : kNarrowKeyBlock;
  }

  // Each product fetches the next one's operand.
  void fetch_during(int64_t tiles, const SequenceRuns& x, Span tokens, Span heads) {
    lookahead_.clear();
    lookahead_.add(x, tokens, heads);
    lookahead_.spread_over(tiles);
  }

  Rows<const float> load_queries() const {
    const Rows<float> queries{work_.queries, work_.key_pitch};
    const Vec scale = query_scale();
    stage_queries({0, softmax_.count()}, queries);
    for (int64_t row = 0; row < softmax_.count(); ++row) {
      for (int64_t i = 0; i < x_.query.size; i += kLanes) {
        store(hn::Mul(load(queries[row] + i), scale), queries[row] + i);
      }
    }
    return queries;
  }

  // Calls body(the head's first row in flight, its block of `x` in whole vectors).
  template <class Body>
  HWY_INLINE void for_each_head(const SequenceRuns& x, Span block, Span heads, Rows<float> buffer,
                                const Body& body) const {
    const Run run = x.first(block);
    const bool is_usable = has_whole_vectors(run.heads) && run.tokens.size() == block.size();
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      const int64_t row = (head - heads.begin) * x_.rows;
      if (is_usable) {
        visit_float_dtype(run.heads.dtype,
                          [&]<class T>(T) HWY_ATTR { body(row, in_place<T>(run, head)); });
      } else {
        body(row, staged(x, block, {head, head + 1}, buffer));
      }
    }
  }
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
