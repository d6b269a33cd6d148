// The query rows in flight, and their running softmax.
#if defined(JAGGED_CPU_ATTENTION_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#undef JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#else
#define JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "kernels/cpu/attention/products-inl.h"
#include "kernels/cpu/attention/sequence.h"
#include "kernels/cpu/attention/workspace.h"
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Scores are [key][row], with rows across the lanes. They are in units of log 2, so that the
// exponential is a power of two.
class Softmax {
 public:
  Softmax(const AttentionArgs& args, const Workspace& work, int64_t sequence, bool with_sinks)
      : args_(args),
        work_(work),
        sinks_(with_sinks ? args.sinks : nullptr),
        first_position_(args.visibility.first_position(args.query_lengths.lengths[sequence],
                                                       args.key_lengths.lengths[sequence])) {}

  // Lays out `rows` of each of `kv_heads` neighbouring KV heads.
  void list_rows(int64_t kv_heads, Span rows) {
    const int64_t group = args_.group();
    count_ = 0;
    for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
      int64_t token = rows.begin / group;
      int64_t head = rows.begin % group;
      for (int64_t row = rows.begin; row < rows.end; ++row, ++count_) {
        work_.token[count_] = token;
        work_.head[count_] = kv_head * group + head;
        if (++head == group) {
          head = 0;
          ++token;
        }
      }
    }
    // Spare lanes repeat the last row, so that they compute with ordinary numbers.
    for (int64_t row = count_; row < whole_vectors(count_); ++row) {
      work_.token[row] = work_.token[count_ - 1];
      work_.head[row] = work_.head[count_ - 1];
    }
  }

  // Begins the listed rows anew, for the query heads from `first_head`.
  void start(int64_t first_head) {
    first_head_ = first_head;
    for (int64_t row = 0; row < count_; row += kLanes) {
      // A sink is a key that was seen first and has no value.
      const Vec sink = sinks_ == nullptr ? splat(-INFINITY) : per_head(sinks_, row);
      store(sink, work_.max + row);
      store(hn::IfThenZeroElse(hn::Eq(sink, splat(-INFINITY)), splat(1)), work_.denominator + row);
    }
  }

  int64_t count() const { return count_; }
  int64_t token(int64_t row) const { return work_.token[row]; }
  int64_t head(int64_t row) const { return first_head_ + work_.head[row]; }

  // The keys that any of `rows` may see. The first row has the first token, the last the last.
  Span visible(Span rows) const {
    return args_.visibility.keys({position(rows.begin), position(rows.end - 1) + 1});
  }

  // Turns the scores of `rows` on `keys` into weights, and sets each row's rescale factor.
  HWY_NOINLINE void update(Span rows, Span keys, Rows<float> scores) const {
    const bool all_visible = position(rows.end - 1) - args_.visibility.left <= keys.begin &&
                             position(rows.begin) + args_.visibility.right >= keys.end - 1;
    for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
      const Rows<float> column = scores.from(0, row - rows.begin);
      if (args_.softcap > 0) cap(keys, column);
      if (args_.alibi_slopes != nullptr) add_alibi(row, keys, column);
      if (!all_visible) mask(row, keys, column);
      exponentiate(row, keys.size(), column);
    }
  }

  // Divides the sums by the denominators and writes them out.
  HWY_NOINLINE void finish(const SequenceOutput& output) const {
    for (int64_t row = 0; row < count_; row += kLanes) {
      const Vec denominator = load(work_.denominator + row);
      store(hn::IfThenZeroElse(hn::Eq(denominator, splat(0)), hn::Div(splat(1), denominator)),
            work_.rescale + row);
    }
    visit_float_dtype(output.values.dtype, [&]<class T>(T) HWY_ATTR {
      // Copies: the vector stores below could alias anything that is read through a pointer.
      const SequenceHeads to = output.values;
      const Workspace work = work_;
      const int64_t size = args_.value_size();
      for (int64_t row = 0, rows = count_, first_head = first_head_; row < rows; ++row) {
        write_row(work.sums + row * work.value_pitch, work.rescale[row], size,
                  to.at<T>(work.token[row], first_head + work.head[row]), to.feature_stride);
      }
    });
    if (output.lse.data == nullptr) return;
    for (int64_t row = 0; row < count_; ++row) {
      *output.lse.at<float>(token(row), head(row)) =
          static_cast<float>(work_.max[row] / kLog2E + std::log(work_.denominator[row]));
    }
  }

 private:
  int64_t position(int64_t row) const { return first_position_ + token(row); }

  template <class Function>
  static HWY_INLINE Vec per_row(int64_t first_row, const Function& function) {
    float lanes[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(function(first_row + i));
    return load(lanes);
  }

  Vec per_head(const float* logits, int64_t first_row) const {
    return per_row(first_row, [&](int64_t row) { return logits[head(row)] * kLog2E; });
  }

  void cap(Span keys, Rows<float> column) const {
    const Vec limit = splat(static_cast<float>(args_.softcap * kLog2E));
    const Vec inverse = splat(static_cast<float>(1 / (args_.softcap * kLog2E)));
    for (int64_t key = 0; key < keys.size(); ++key) {
      store(hn::Mul(limit, tanh(hn::Mul(load(column[key]), inverse))), column[key]);
    }
  }

  void add_alibi(int64_t first_row, Span keys, Rows<float> column) const {
    const Vec slope = per_head(args_.alibi_slopes, first_row);
    const Vec first = per_row(first_row, [&](int64_t row) { return position(row) - keys.begin; });
    for (int64_t key = 0; key < keys.size(); ++key) {
      const Vec distance = hn::Abs(hn::Sub(first, splat(static_cast<float>(key))));
      store(hn::NegMulAdd(slope, distance, load(column[key])), column[key]);
    }
  }

  void mask(int64_t first_row, Span keys, Rows<float> column) const {
    // Counted from the block's start, an edge that matters is small enough to be an exact float.
    const Vec first = per_row(
        first_row, [&](int64_t row) { return position(row) - args_.visibility.left - keys.begin; });
    const Vec last = per_row(first_row, [&](int64_t row) {
      return position(row) + args_.visibility.right - keys.begin;
    });
    Vec index = splat(0);
    for (int64_t key = 0; key < keys.size(); ++key, index = hn::Add(index, splat(1))) {
      const auto hidden = hn::Or(hn::Lt(index, first), hn::Gt(index, last));
      store(hn::IfThenElse(hidden, splat(-INFINITY), load(column[key])), column[key]);
    }
  }

  HWY_INLINE void exponentiate(int64_t row, int64_t key_count, Rows<float> column) const {
    // Max may drop a NaN score, but the score itself still reaches the denominator.
    const Vec old_max = load(work_.max + row);
    Vec even = old_max;
    Vec odd = load(column[key_count - 1]);
    for (int64_t key = 0; key + 1 < key_count; key += 2) {
      even = hn::Max(load(column[key]), even);
      odd = hn::Max(load(column[key + 1]), odd);
    }
    const Vec max = hn::Max(odd, even);
    // A row that has seen no key yet must not compute -inf - -inf.
    const Vec base = hn::IfThenZeroElse(hn::Eq(max, splat(-INFINITY)), max);

    Vec sum = splat(0);
#pragma GCC unroll 2
    for (int64_t key = 0; key < key_count; ++key) {
      const Vec weight = exp2_nonpositive(hn::Sub(load(column[key]), base));
      store(weight, column[key]);
      sum = hn::Add(sum, weight);
    }
    const Vec rescale = exp2_nonpositive(hn::Sub(old_max, base));
    store(max, work_.max + row);
    store(rescale, work_.rescale + row);
    store(hn::MulAdd(load(work_.denominator + row), rescale, sum), work_.denominator + row);
  }

  const AttentionArgs& args_;
  const Workspace& work_;
  const float* sinks_;
  int64_t first_position_;
  int64_t first_head_ = 0;
  int64_t count_ = 0;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
