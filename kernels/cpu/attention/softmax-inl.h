// The query rows in flight, and their running softmax.
#if defined(JAGGED_CPU_ATTENTION_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#undef JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#else
#define JAGGED_CPU_ATTENTION_SOFTMAX_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "kernels/cpu/attention/logits-inl.h"
#include "kernels/cpu/attention/lookahead.h"
#include "kernels/cpu/attention/sequence.h"
#include "kernels/cpu/attention/workspace.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Scores are [key][row], with rows across the lanes. They are in units of log 2, so that the
// exponential is a power of two.
class Softmax {
 public:
  Softmax(const AttentionArgs& args, const Workspace& work, const Operands& operands)
      : args_(args),
        work_(work),
        sinks_(operands.sinks),
        first_position_(operands.first_position) {}

  // Lays out `rows` of each of `kv_heads` neighbouring KV heads, `pitch` rows apart. Spare rows
  // repeat the last real one, so that their lanes compute with ordinary numbers.
  void list_rows(int64_t kv_heads, Span rows, int64_t pitch) {
    const int64_t group = args_.group();
    int64_t* HWY_RESTRICT tokens = work_.token;
    int64_t* HWY_RESTRICT heads = work_.head;
    int64_t token = rows.begin / group;
    int64_t head = rows.begin % group;
    for (int64_t row = 0; row < pitch; ++row) {
      tokens[row] = token;
      heads[row] = head;
      if (row + 1 < rows.size() && ++head == group) {
        head = 0;
        ++token;
      }
    }
    count_ = kv_heads * pitch;
    pitch_ = pitch;
    real_rows_ = rows.size();
    for (int64_t kv_head = 1; kv_head < kv_heads; ++kv_head) {
      for (int64_t row = 0; row < pitch; ++row) {
        tokens[kv_head * pitch + row] = tokens[row];
        heads[kv_head * pitch + row] = heads[row] + kv_head * group;
      }
    }
    for (int64_t row = count_; row % kLanes != 0; ++row) {
      tokens[row] = tokens[count_ - 1];
      heads[row] = heads[count_ - 1];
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

  // For a product of one head's `rows` with `keys`.
  Staircase stairs(Span rows, Span keys) const {
    const int64_t shift = first_position_ + args_.visibility.right + 1 - keys.begin;
    if (token(rows.begin) + shift >= keys.size()) return {};
    return {work_.token + rows.begin, shift};
  }

  // Turns the scores of `rows` on `keys` into weights, and sets each row's rescale factor.
  HWY_NOINLINE void update(Span rows, Span keys, Rows<float> scores, Lookahead& lookahead) const {
    apply_options(rows, keys, scores);
    in_steps<4>(whole_vectors(rows.size()) / kLanes, [&](int64_t first, auto count) JAGGED_INLINE {
      exponentiate<decltype(count)::value>(rows.begin + first * kLanes, keys.size(),
                                           scores.from(0, first * kLanes), lookahead);
    });
  }

  // What each row's sums must be multiplied by at the end. No update may follow.
  const float* normalizers() const {
    float* normalizers = work_.rescale;
    const float* denominators = work_.denominator;
    for (int64_t row = 0, rows = count_; row < rows; row += kLanes) {
      const Vec denominator = load(denominators + row);
      store(hn::IfThenZeroElse(hn::Eq(denominator, splat(0)), hn::Div(splat(1), denominator)),
            normalizers + row);
    }
    return normalizers;
  }

  // Writes the normalized sums, and the log-sum-exp if it is wanted.
  HWY_NOINLINE void finish(const SequenceOutput& output) const {
    const float* factors = normalizers();
    visit_float_dtype(output.values.dtype, [&]<class T>(T) HWY_ATTR {
      // Copies: the vector stores below could alias anything that is read through a pointer.
      const SequenceHeads to = output.values;
      const Workspace work = work_;
      const int64_t size = args_.value_size();
      const int64_t first_head = first_head_;
      for (int64_t first = 0; first < count_; first += pitch_) {
        for (int64_t row = first, end = first + real_rows_; row < end; ++row) {
          write_row(work.sums + row * work.value_pitch, factors[row], size,
                    to.at<T>(work.token[row], first_head + work.head[row]), to.feature_stride);
        }
      }
    });
    write_lse(output);
  }

  void write_lse(const SequenceOutput& output) const {
    if (output.lse.data == nullptr) return;
    for (int64_t row = 0; row < count_; ++row) {
      float* lse = output.lse.at<float>(token(row), head(row));
      if (output.is_chunk()) {
        lse[0] = work_.max[row];
        lse[1] = work_.denominator[row];
      } else {
        *lse = static_cast<float>(work_.max[row] / kLog2E + std::log(work_.denominator[row]));
      }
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

  HWY_INLINE void apply_options(Span rows, Span keys, Rows<float> scores) const {
    const Visibility& window = args_.visibility;
    const Span seen_by_all = window.keys({position(rows.end - 1), position(rows.begin) + 1});
    const Span early = keys.within({keys.begin, seen_by_all.begin});
    const Span late = keys.within({seen_by_all.end, keys.end});
    if (args_.softcap == 0 && args_.alibi_slopes == nullptr && early.empty() && late.empty())
      return;
    for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
      const Rows<float> column = scores.from(0, first - rows.begin);
      const auto positions_from = [&](int64_t origin) JAGGED_INLINE {
        return per_row(first, [&](int64_t row) { return position(row) - origin; });
      };
      if (args_.softcap > 0) cap_scores(args_.softcap, column, keys.size());
      if (args_.alibi_slopes != nullptr) {
        add_alibi_bias(per_head(args_.alibi_slopes, first), positions_from(keys.begin), column,
                       keys.size());
      }
      if (!early.empty()) {
        hide_keys<Beyond::left>(positions_from(early.begin + window.left), column, early.size());
      }
      if (!late.empty()) {
        hide_keys<Beyond::right>(positions_from(late.begin - window.right),
                                 column.from(late.begin - keys.begin), late.size());
      }
    }
  }

  template <int kColumns>
  HWY_INLINE void exponentiate(int64_t row, int64_t key_count, Rows<float> scores,
                               Lookahead& lookahead) const {
    const auto each = [](const auto& body) JAGGED_INLINE { unrolled<kColumns>(body); };
    float* const maxima = work_.max + row;
    float* const rescales = work_.rescale + row;
    float* const denominators = work_.denominator + row;

    // Max may drop a NaN score, but the score itself still reaches the denominator.
    Vec max[kColumns];
    each([&](int c) JAGGED_INLINE { max[c] = load(maxima + c * kLanes); });
    for (int64_t key = 0; key < key_count; ++key) {
      each([&](int c) JAGGED_INLINE { max[c] = hn::Max(max[c], load(scores[key] + c * kLanes)); });
    }

    Vec x[kColumns];
    Vec sum[kColumns];
    each([&](int c) JAGGED_INLINE {
      x[c] = load(maxima + c * kLanes);
      store(max[c], maxima + c * kLanes);
      // A row that has seen no key yet must not compute -inf - -inf.
      max[c] = hn::IfThenZeroElse(hn::Eq(max[c], splat(-INFINITY)), max[c]);
      x[c] = hn::Sub(x[c], max[c]);
    });
    exp2_nonpositive(x);
    each([&](int c) JAGGED_INLINE {
      store(x[c], rescales + c * kLanes);
      sum[c] = splat(0);
    });

    lookahead.step();
    for (int64_t key = 0; key < key_count; ++key) {
      each([&](int c) JAGGED_INLINE { x[c] = hn::Sub(load(scores[key] + c * kLanes), max[c]); });
      exp2_nonpositive(x);
      each([&](int c) JAGGED_INLINE {
        store(x[c], scores[key] + c * kLanes);
        sum[c] = hn::Add(sum[c], x[c]);
      });
    }
    each([&](int c) JAGGED_INLINE {
      float* denominator = denominators + c * kLanes;
      store(hn::MulAdd(load(denominator), load(rescales + c * kLanes), sum[c]), denominator);
    });
  }

  const AttentionArgs& args_;
  const Workspace& work_;
  const float* sinks_;
  int64_t first_position_;
  int64_t first_head_ = 0;
  int64_t count_ = 0;
  // For each KV head: its rows, and those that are not spare.
  int64_t pitch_ = 0;
  int64_t real_rows_ = 0;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
