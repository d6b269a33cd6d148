// Attention for many query rows, one KV head at a time. It is bound by arithmetic.
#if defined(JAGGED_CPU_ATTENTION_WIDE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_WIDE_INL_H
#undef JAGGED_CPU_ATTENTION_WIDE_INL_H
#else
#define JAGGED_CPU_ATTENTION_WIDE_INL_H
#endif

#include "kernels/cpu/attention/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

static_assert(kRowQuantum % kTileRows == 0);

class WideKernel {
 public:
  WideKernel(const Operands& operands, Softmax& softmax)
      : operands_(operands), args_(operands.args), work_(operands.work), softmax_(softmax) {}

  void run(Span kv_heads, Span rows) {
    for (int64_t first = rows.begin; first < rows.end; first += work_.rows) {
      softmax_.list_rows(1, rows.within({first, first + work_.rows}));
      for (int64_t head = kv_heads.begin; head < kv_heads.end; ++head) attend(head);
    }
  }

 private:
  void attend(int64_t kv_head) {
    softmax_.start(kv_head * args_.group());
    for_each_tile([&](Span tile) HWY_ATTR {
      transpose_queries(tile);
      if (visible(tile).empty()) clear_sums(operands_, tile);
    });

    for_each_block<kWideKeyBlock>(visible({0, softmax_.count()}), [&](Span block) HWY_ATTR {
      const auto keys =
          fetch(operands_.key, kv_head, block, args_.head_size(), {work_.keys, work_.key_pitch});
      const auto values = fetch(operands_.value, kv_head, block, args_.value_size(),
                                {work_.values, work_.value_pitch});
      for_each_tile([&](Span tile) HWY_ATTR {
        const Span all = visible(tile);
        const Span seen = all.within(block);
        if (seen.empty()) return;
        const int64_t skipped = seen.begin - block.begin;
        score_tile(queries(tile), tile.size(), keys.from(skipped), seen.size(), args_.head_size(),
                   work_.scores);
        softmax_.update(tile, seen, {work_.scores, kTileRows});
        add_weighted_values({work_.scores, kTileRows}, tile.size(), values.from(skipped),
                            seen.size(), whole_vectors(args_.value_size()),
                            seen.begin == all.begin ? nullptr : work_.rescale + tile.begin,
                            operands_.sums().from(tile.begin));
      });
    });
    softmax_.finish(operands_.output);
  }

  template <class Body>
  HWY_INLINE void for_each_tile(const Body& body) const {
    const int64_t rows = softmax_.count();
    for (int64_t row = 0; row < rows; row += kTileRows)
      body(Span{row, std::min(row + kTileRows, rows)});
  }

  Span visible(Span rows) const { return softmax_.visible(rows).within(operands_.keys); }

  float* queries(Span tile) const {
    return work_.queries + tile.begin * ((args_.head_size() + 3) / 4 * 4);
  }

  // Rows that lie a power of two apart evict each other from the cache, so a block that several
  // tiles will read is copied first.
  Rows<const float> fetch(const SequenceHeads& x, int64_t head, Span block, int64_t size,
                          Rows<float> buffer) const {
    if (softmax_.count() <= kRowQuantum && x.dtype == DType::float32 &&
        has_whole_vectors(x, size)) {
      return in_place<float>(x, head, block);
    }
    return staged(x, head, block, size, buffer);
  }

  // Scales a tile's queries and stores them as [feature][row].
  HWY_NOINLINE void transpose_queries(Span tile) const {
    const SequenceHeads& query = operands_.query;
    const int64_t size = args_.head_size();
    const Vec scale = splat(operands_.query_scale());
    const bool direct =
        query.dtype == DType::float32 && has_whole_vectors(query, size) && size % 4 == 0;
    // No keys are staged yet, so their buffer is free.
    const Rows<float> buffer{work_.keys, work_.key_pitch};
    for (int64_t first = tile.begin; first < tile.end; first += kLanes) {
      if (!direct) stage_queries(operands_, softmax_, {first, first + kLanes}, buffer);
      const float* rows[kLanes];
      for (int64_t i = 0; i < kLanes; ++i) {
        rows[i] = direct ? query.at<float>(softmax_.token(first + i), softmax_.head(first + i))
                         : buffer[i];
      }
      const Rows<float> to{queries(tile) + (first - tile.begin), kTileRows};
      for (int64_t feature = 0; feature < size; feature += 4) {
        Vec columns[4];
        load_four_columns(rows, feature, columns);
        for (int i = 0; i < 4; ++i) store(hn::Mul(columns[i], scale), to[feature + i]);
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
