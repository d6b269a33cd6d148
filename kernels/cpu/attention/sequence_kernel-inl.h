// The base of the three kernels.
#if defined(JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#undef JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#else
#define JAGGED_CPU_ATTENTION_SEQUENCE_KERNEL_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/attention/softmax-inl.h"
#include "kernels/cpu/attention/staging-inl.h"
#include "kernels/cpu/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// What the three kernels share: one sequence, its variant and softmax, and the worker's tiles.
class SequenceKernel {
 public:
  SequenceKernel(const AttentionArgs& args, const Workspace& work, const Operands& operands)
      : args_(args),
        work_(work),
        x_(operands),
        variant_(args, work.variant, operands.sequence, operands.first_token),
        softmax_(variant_, work, operands.sinks) {}

 protected:
  Rows<float> key_buffer() const { return {work_.keys, work_.key_pitch}; }
  Rows<float> value_buffer() const { return {work_.values, work_.value_pitch}; }
  Rows<float> sums() const { return {work_.sums, work_.value_pitch}; }

  const QueryRows& in_flight() const { return variant_.rows(); }
  const Mask& mask() const { return variant_.mask(); }
  Span visible(Span rows) const { return mask().visible(rows, x_.keys); }

  // Begins the listed rows anew, for these KV heads.
  void start(Span kv_heads) {
    variant_.move_to(kv_heads.begin);
    softmax_.start();
  }

  Span query_heads(Span kv_heads) const {
    return {kv_heads.begin * x_.group, kv_heads.end * x_.group};
  }

  // For rows that see no key, which no product writes.
  void clear_sums(Span rows) const { std::fill(sums()[rows.begin], sums()[rows.end], 0.0F); }

  // Copies the queries of some rows in flight to `buffer`, as floats in whole vectors.
  HWY_NOINLINE void stage_queries(Span rows, Rows<float> buffer) const {
    const SequenceHeads query = x_.query;
    visit_float_dtype(query.dtype, [&]<class T>(T) JAGGED_INLINE {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        read_row(query.at<T>(in_flight().token(row), in_flight().head(row)), query.feature_stride,
                 query.size, buffer[row - rows.begin]);
      }
    });
  }

  // The floats that one tile of one head takes, transposed.
  int64_t transposed_size() const { return (x_.query.size + 3) / 4 * 4 * kTileRows; }

  // Scales a tile of queries for each of `heads`, whose rows in flight are `pitch` apart, and
  // stores them as [head][feature][row].
  HWY_NOINLINE void transpose_queries(Span tile, int64_t heads, int64_t pitch, float factor,
                                      float* to) const {
    const SequenceHeads query = x_.query;
    const Rows<float> buffer{work_.staged_queries, work_.key_pitch};
    const Vec scale = splat(factor);
    // An odd size needs the buffer's zero after it, to make up the last pair of bfloat16 terms.
    const bool direct =
        query.feature_stride == 1 && query.size >= kColumnsAtOnce<Float16> && query.size % 2 == 0;
    for (int64_t first = tile.begin; first < tile.end; first += kLanes) {
      const Rows<float> columns{to + (first - tile.begin), kTileRows, transposed_size()};
      if (direct) {
        visit_float_dtype(query.dtype, [&]<class T>(T) JAGGED_INLINE {
          const T* rows[kLanes];
          unrolled<kLanes>([&](int i) JAGGED_INLINE {
            rows[i] = query.at<T>(in_flight().token(first + i), in_flight().head(first + i));
          });
          for (int64_t head = 0; head < heads; ++head) {
            const int64_t at = head * x_.group * query.head_stride;
            const int64_t last = query.size - kColumnsAtOnce<T>;
            transpose_scaled(rows, at, last, scale, columns.of_head(head));
            // These may overlap those before them.
            transpose_scaled(rows, at + last, kColumnsAtOnce<T>, scale,
                             columns.of_head(head).from(last));
          }
        });
        continue;
      }
      const float* rows[kLanes];
      unrolled<kLanes>([&](int i) JAGGED_INLINE { rows[i] = buffer[i]; });
      for (int64_t head = 0; head < heads; ++head) {
        stage_queries({first + head * pitch, first + head * pitch + kLanes}, buffer);
        transpose_scaled(rows, 0, query.size, scale, columns.of_head(head));
      }
    }
  }

  const AttentionArgs& args_;
  const Workspace& work_;
  const Operands& x_;
  Variant variant_;
  Softmax softmax_;
  Lookahead lookahead_;
  ReadAhead read_ahead_;
};

// Calls body(piece) on the pieces of `span` between `origin` plus multiples of `size`.
template <class Body>
HWY_INLINE void for_each_block(Span span, int64_t size, int64_t origin, const Body& body) {
  if (span.empty()) return;
  for (int64_t first = span.begin - (span.begin - origin) % size; first < span.end; first += size) {
    body(span.within({first, first + size}));
  }
}

template <class Body>
HWY_INLINE void for_each_block(Span span, int64_t size, const Body& body) {
  for_each_block(span, size, 0, body);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
