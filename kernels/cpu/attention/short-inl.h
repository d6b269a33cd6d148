// Attention within a short sequence. One head is too little work to hide the set-up of each step,
// so several go through every step together; and one block holds all keys, so the weighted values
// go straight to the output.
#if defined(JAGGED_CPU_ATTENTION_SHORT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_SHORT_INL_H
#undef JAGGED_CPU_ATTENTION_SHORT_INL_H
#else
#define JAGGED_CPU_ATTENTION_SHORT_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/attention/sequence_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

class ShortKernel : SequenceKernel {
 public:
  using SequenceKernel::SequenceKernel;

  // `next` is the sequence that this worker takes next, if it is known.
  void run(Span kv_heads, Span rows, const Operands* next) {
    if (next != nullptr) look_at(*next);
    for_each_block(rows, kRowQuantum, [&](Span some) HWY_ATTR {
      rows_ = some.size();
      const int64_t step = heads_together();
      for (int64_t first = kv_heads.begin; first < kv_heads.end; first += step) {
        const Span heads = kv_heads.within({first, first + step});
        if (first == kv_heads.begin || heads.size() < step)
          variant_.list_rows(heads.size(), some, pitch());
        attend(heads);
      }
    });
  }

 private:
  // Rows in flight for each head.
  int64_t pitch() const { return whole_vectors(rows_); }

  int64_t heads_together() const {
    // With more, these heads crowd each other out of the L1 cache.
    constexpr int64_t kFeatures = 256;
    const int64_t fitting =
        std::min(work_.rows / std::max(pitch(), kTileRows), kWideKeyBlock / x_.keys.size());
    return std::clamp<int64_t>((kFeatures + x_.key.size() - 1) / x_.key.size(), 1, fitting);
  }

  void look_at(const Operands& next) {
    const Span tokens{0, next.queries};
    read_ahead_.add(next.query, tokens, args_.heads());
    read_ahead_.add(next.key, next.keys, args_.kv_heads());
    read_ahead_.add(next.value, next.keys, args_.kv_heads());
    read_ahead_.add(next.output.values, tokens, args_.heads());
    // A causal mask leaves the tiles about two thirds of the keys.
    const bool has_stairs = args_.variant.visibility.right < x_.queries;
    const int64_t keys = has_stairs ? (2 * x_.keys.size() + 2) / 3 : x_.keys.size();
    read_ahead_.spread_over(
        inner_steps({args_.kv_heads(), x_.rows, keys, x_.key.size()}, x_.value.size()));
  }

  void attend(Span heads) {
    const int64_t count = heads.size();
    const Span seen = mask().window({0, rows_}).within(x_.keys);
    const Rows<float> scores{work_.scores, in_flight().count(), pitch()};
    start(heads);
    if (seen.empty()) {
      clear_sums({0, in_flight().count()});
      return softmax_.finish(x_.output);
    }
    const Rows<const float> keys = as_floats(x_.key, seen, heads, key_buffer());
    for_each_block({0, rows_}, kTileRows, [&](Span tile) HWY_ATTR {
      transpose_queries(tile, count, pitch(), variant_.query_scale(), work_.queries);
      score_across_lanes(
          {count, tile.size(), seen.size(), x_.key.size(), mask().stairs(tile, seen)},
          {work_.queries, kTileRows, transposed_size()}, keys, scores.from(0, tile.begin),
          read_ahead_);
    });
    softmax_.update({0, in_flight().count()}, seen, scores, lookahead_);

    const Product weighing{count, rows_, seen.size(), whole_vectors(x_.value.size()),
                           mask().stairs({0, rows_}, seen)};
    const Rows<const float> values = as_floats(x_.value, seen, heads, value_buffer());
    if (has_whole_vectors(x_.output.values)) {
      visit_float_dtype(x_.output.values.dtype,
                        [&]<class T>(T) HWY_ATTR { write_output<T>(weighing, scores, values); });
      softmax_.write_lse(x_.output);
      return;
    }
    for (int64_t head = 0; head < count; ++head) {
      add_weighted_values(weighing, scores.of_head(head), values.of_head(head), nullptr,
                          sums().from(head * pitch()), read_ahead_);
    }
    softmax_.finish(x_.output);
  }

  template <class T>
  HWY_NOINLINE void write_output(Product size, Rows<const float> weights,
                                 Rows<const float> values) {
    const float* normalizers = softmax_.normalizers();
    const SequenceHeads& output = x_.output.values;
    T* rows[kRowQuantum];
    for (int64_t row = 0; row < size.rows; ++row)
      rows[row] = output.at<T>(in_flight().token(row), in_flight().head(row));
    const int64_t head_stride = x_.group * output.head_stride;
    const int64_t rows_per_head = pitch();
    weigh_values(size, weights, values, read_ahead_,
                 [&](int64_t head, int64_t row, int64_t i, auto& tile) JAGGED_INLINE {
                   const float* factors = normalizers + head * rows_per_head + row;
                   tile.for_each([&](int m, int, Vec& sum)
                                     JAGGED_INLINE { sum = hn::Mul(sum, splat(factors[m])); });
                   tile.for_each([&](int m, int v, Vec& sum) JAGGED_INLINE {
                     store(sum, rows[row + m] + head * head_stride + i + v * kLanes);
                   });
                 });
  }

  // Of each head in flight.
  int64_t rows_ = 0;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
