// Attention for a few query rows, as in decoding. It is bound by reading keys and values, so it
// takes a few tokens at a time for all heads, which reads them once and in the order of memory.
#if defined(JAGGED_CPU_ATTENTION_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_NARROW_INL_H
#undef JAGGED_CPU_ATTENTION_NARROW_INL_H
#else
#define JAGGED_CPU_ATTENTION_NARROW_INL_H
#endif

#include "kernels/cpu/attention/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

class NarrowKernel {
 public:
  NarrowKernel(const Operands& operands, Softmax& softmax)
      : operands_(operands), args_(operands.args), work_(operands.work), softmax_(softmax) {}

  void run(Span kv_heads, Span rows) {
    const int64_t step = work_.rows / rows.size();
    for (int64_t first = kv_heads.begin; first < kv_heads.end; first += step) {
      attend(kv_heads.within({first, first + step}), rows);
    }
  }

 private:
  void attend(Span kv_heads, Span rows) {
    softmax_.list_rows(kv_heads.size(), rows);
    softmax_.start(kv_heads.begin * args_.group());
    const Span all_rows{0, softmax_.count()};
    const Span visible = softmax_.visible(all_rows).within(operands_.keys);
    if (visible.empty()) clear_sums(operands_, all_rows);
    load_queries();
    const Rows<const float> queries{work_.queries, work_.key_pitch};
    const Rows<float> scores{work_.scores, whole_vectors(all_rows.size())};
    // The spare lanes are never scored, and must not hold what would be slow to compute with.
    std::fill(scores[0], scores[std::clamp<int64_t>(visible.size(), 0, kNarrowKeyBlock)], 0.0F);

    for_each_block<kNarrowKeyBlock>(visible, [&](Span block) HWY_ATTR {
      for_each_head(operands_.key, kv_heads, block, args_.head_size(),
                    {work_.keys, work_.key_pitch},
                    [&](int64_t head, auto keys, int64_t size) HWY_ATTR {
                      const int64_t row = head * rows.size();
                      score_rows(queries.from(row), rows.size(), keys, block.size(), size,
                                 scores.from(0, row));
                    });
      softmax_.update(all_rows, block, scores);
      for_each_head(
          operands_.value, kv_heads, block, args_.value_size(), {work_.values, work_.value_pitch},
          [&](int64_t head, auto values, int64_t size) HWY_ATTR {
            const int64_t row = head * rows.size();
            add_weighted_values({scores[0] + row, scores.pitch}, rows.size(), values, block.size(),
                                size, block.begin == visible.begin ? nullptr : work_.rescale + row,
                                operands_.sums().from(row));
          });
    });
    softmax_.finish(operands_.output);
  }

  void load_queries() const {
    const Rows<float> queries{work_.queries, work_.key_pitch};
    const int64_t size = args_.head_size();
    const Vec scale = splat(operands_.query_scale());
    stage_queries(operands_, softmax_, {0, softmax_.count()}, queries);
    for (int64_t row = 0; row < softmax_.count(); ++row) {
      for (int64_t i = 0; i < size; i += kLanes)
        store(hn::Mul(load(queries[row] + i), scale), queries[row] + i);
    }
  }

  // Calls body(head from 0, its rows in the block, their size in whole vectors).
  template <class Body>
  HWY_INLINE void for_each_head(const SequenceHeads& x, Span kv_heads, Span block, int64_t size,
                                Rows<float> buffer, const Body& body) const {
    for (int64_t head = kv_heads.begin; head < kv_heads.end; ++head) {
      if (has_whole_vectors(x, size)) {
        visit_float_dtype(x.dtype, [&]<class T>(T) HWY_ATTR {
          body(head - kv_heads.begin, in_place<T>(x, head, block), size);
        });
      } else {
        body(head - kv_heads.begin, staged(x, head, block, size, buffer), whole_vectors(size));
      }
    }
  }

  const Operands& operands_;
  const AttentionArgs& args_;
  const Workspace& work_;
  Softmax& softmax_;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
