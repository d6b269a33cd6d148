// One sequence of a task, and how its rows reach the products.
#if defined(JAGGED_CPU_ATTENTION_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_OPERANDS_INL_H
#undef JAGGED_CPU_ATTENTION_OPERANDS_INL_H
#else
#define JAGGED_CPU_ATTENTION_OPERANDS_INL_H
#endif

#include "kernels/cpu/attention/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

struct Operands {
  const AttentionArgs& args;
  const Workspace& work;
  SequenceHeads query;
  SequenceHeads key;
  SequenceHeads value;
  SequenceOutput output;
  // The keys that the sequence has and the task covers.
  Span keys;

  // What the queries are multiplied by, once, to give scores in the softmax's units.
  float query_scale() const { return static_cast<float>(args.scale * kLog2E); }
  Rows<float> sums() const { return {work.sums, work.value_pitch}; }
};

// Whether the products can read a head of `x` where it lies, in whole vectors.
HWY_INLINE bool has_whole_vectors(const SequenceHeads& x, int64_t size) {
  return x.feature_stride == 1 && size % kLanes == 0;
}

template <class T>
HWY_INLINE Rows<const T> in_place(const SequenceHeads& x, int64_t head, Span tokens) {
  return {x.at<T>(tokens.begin, head), x.token_stride};
}

// Copies one head of some tokens to `buffer`, as floats in whole vectors.
HWY_NOINLINE inline Rows<const float> staged(const SequenceHeads& x, int64_t head, Span tokens,
                                             int64_t size, Rows<float> buffer) {
  visit_float_dtype(x.dtype, [&]<class T>(T) HWY_ATTR {
    const Rows<const T> from = in_place<T>(x, head, tokens);
    const int64_t stride = x.feature_stride;
    for (int64_t i = 0; i < tokens.size(); ++i) read_row(from[i], stride, size, buffer[i]);
  });
  return {buffer.data, buffer.pitch};
}

// Copies the queries of some rows in flight in the same way.
HWY_NOINLINE inline void stage_queries(const Operands& operands, const Softmax& softmax, Span rows,
                                       Rows<float> buffer) {
  const SequenceHeads& query = operands.query;
  visit_float_dtype(query.dtype, [&]<class T>(T) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      read_row(query.at<T>(softmax.token(row), softmax.head(row)), query.feature_stride,
               operands.args.head_size(), buffer[row - rows.begin]);
    }
  });
}

// For rows that see no key, which no product writes.
HWY_INLINE void clear_sums(const Operands& operands, Span rows) {
  std::fill(operands.sums()[rows.begin], operands.sums()[rows.end], 0.0F);
}

// Calls body(block) on the pieces of `keys` between multiples of kBlock.
template <int64_t kBlock, class Body>
HWY_INLINE void for_each_block(Span keys, const Body& body) {
  if (keys.empty()) return;
  for (int64_t first = keys.begin / kBlock * kBlock; first < keys.end; first += kBlock) {
    body(keys.within({first, first + kBlock}));
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
