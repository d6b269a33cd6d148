// How the rows of a sequence reach the products.
#if defined(JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#undef JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#else
#define JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/attention/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Whether the products can use a head of `x` where it lies.
HWY_INLINE bool has_whole_vectors(const SequenceHeads& x) {
  return x.feature_stride == 1 && x.size % kLanes == 0;
}

HWY_INLINE bool is_plain_float(const SequenceHeads& x) {
  return x.dtype == DType::float32 && has_whole_vectors(x);
}

template <class T>
HWY_INLINE Rows<const T> in_place(const Run& run, int64_t first_head) {
  const SequenceHeads& x = run.heads;
  return {x.at<T>(run.tokens.begin, first_head), x.token_stride, x.head_stride};
}

// Copies some heads of some tokens to `buffer`, as floats in whole vectors.
HWY_NOINLINE inline Rows<const float> staged(const SequenceRuns& x, Span tokens, Span heads,
                                             Rows<float> buffer) {
  buffer.head_stride = tokens.size() * buffer.pitch;
  visit_float_dtype(x.layout().dtype, [&]<class T>(T) JAGGED_INLINE {
    for (int64_t before = 0; before < tokens.size();) {
      const Run run = x.first({tokens.begin + before, tokens.end});
      const Rows<const T> from = in_place<T>(run, heads.begin);
      for (int64_t head = 0; head < heads.size(); ++head) {
        for (int64_t i = 0; i < run.tokens.size(); ++i) {
          read_row(from.of_head(head)[i], run.heads.feature_stride, run.heads.size,
                   buffer.of_head(head)[before + i]);
        }
      }
      before += run.tokens.size();
    }
  });
  return buffer;
}

// The same, but left where they lie if they are such floats already.
HWY_INLINE Rows<const float> as_floats(const SequenceRuns& x, Span tokens, Span heads,
                                       Rows<float> buffer) {
  const Run run = x.first(tokens);
  return is_plain_float(run.heads) && run.tokens.size() == tokens.size()
             ? in_place<float>(run, heads.begin)
             : staged(x, tokens, heads, buffer);
}

// What the three kernels share: one sequence, its softmax, and the worker's tiles.
class SequenceKernel {
 public:
  SequenceKernel(const AttentionArgs& args, const Workspace& work, const Operands& operands)
      : args_(args), work_(work), x_(operands), softmax_(args, work, operands) {}

 protected:
  Rows<float> key_buffer() const { return {work_.keys, work_.key_pitch}; }
  Rows<float> value_buffer() const { return {work_.values, work_.value_pitch}; }
  Rows<float> sums() const { return {work_.sums, work_.value_pitch}; }

  Span visible(Span rows) const { return softmax_.visible(rows).within(x_.keys); }

  Span query_heads(Span kv_heads) const {
    return {kv_heads.begin * x_.group, kv_heads.end * x_.group};
  }

  // Gives scores in the softmax's units.
  Vec query_scale() const { return splat(static_cast<float>(args_.scale * kLog2E)); }

  // For rows that see no key, which no product writes.
  void clear_sums(Span rows) const { std::fill(sums()[rows.begin], sums()[rows.end], 0.0F); }

  // Copies the queries of some rows in flight to `buffer`, as floats in whole vectors.
  HWY_NOINLINE void stage_queries(Span rows, Rows<float> buffer) const {
    const SequenceHeads query = x_.query;
    visit_float_dtype(query.dtype, [&]<class T>(T) JAGGED_INLINE {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        read_row(query.at<T>(softmax_.token(row), softmax_.head(row)), query.feature_stride,
                 query.size, buffer[row - rows.begin]);
      }
    });
  }

  // The floats that one tile of one head takes, transposed.
  int64_t transposed_size() const { return (x_.query.size + 3) / 4 * 4 * kTileRows; }

  // Scales a tile of queries for each of `heads`, whose rows in flight are `pitch` apart, and
  // stores them as [head][feature][row].
  HWY_NOINLINE void transpose_queries(Span tile, int64_t heads, int64_t pitch, float* to) const {
    const SequenceHeads query = x_.query;
    const Vec scale = query_scale();
    const int64_t head_floats = transposed_size();
    const Rows<float> buffer{work_.staged_queries, work_.key_pitch};
    const bool direct = is_plain_float(query) && query.size % 4 == 0;
    for (int64_t first = tile.begin; first < tile.end; first += kLanes) {
      const float* rows[kLanes];
      unrolled<kLanes>([&](int i) JAGGED_INLINE {
        rows[i] = direct ? query.at<float>(softmax_.token(first + i), softmax_.head(first + i))
                         : buffer[i];
      });
      for (int64_t head = 0; head < heads; ++head) {
        if (!direct) stage_queries({first + head * pitch, first + head * pitch + kLanes}, buffer);
        const int64_t shift = direct ? head * x_.group * query.head_stride : 0;
        const Rows<float> columns{to + head * head_floats + (first - tile.begin), kTileRows};
        for (int64_t feature = 0; feature < query.size; feature += 4) {
          Vec four[4];
          load_four_columns(rows, shift + feature, four);
          unrolled<4>([&](int i)
                          JAGGED_INLINE { store(hn::Mul(four[i], scale), columns[feature + i]); });
        }
      }
    }
  }

  const AttentionArgs& args_;
  const Workspace& work_;
  const Operands& x_;
  Softmax softmax_;
  Lookahead lookahead_;
};

// Calls body(piece) on the pieces of `span` between multiples of `size`.
template <class Body>
HWY_INLINE void for_each_block(Span span, int64_t size, const Body& body) {
  if (span.empty()) return;
  for (int64_t first = span.begin / size * size; first < span.end; first += size) {
    body(span.within({first, first + size}));
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
