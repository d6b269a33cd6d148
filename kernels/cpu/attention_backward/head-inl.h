// The gradients of one sequence, a KV head at a time.
#if defined(JAGGED_CPU_ATTENTION_BACKWARD_HEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_BACKWARD_HEAD_INL_H
#undef JAGGED_CPU_ATTENTION_BACKWARD_HEAD_INL_H
#else
#define JAGGED_CPU_ATTENTION_BACKWARD_HEAD_INL_H
#endif

#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/cpu/attention/sequence_kernel-inl.h"
#include "kernels/cpu/attention_backward/matrices-inl.h"
#include "kernels/cpu/attention_backward/relative_tables.h"
#include "kernels/cpu/attention_backward/scores-inl.h"
#include "kernels/cpu/attention_backward/sequence.h"
#include "kernels/interface/interrupts.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// A row's largest logit so far, in units of log 2, and its sum of 2^(logit - max).
struct RunningSoftmax {
  float max = std::numeric_limits<float>::lowest();
  double sum = 0;

  void add(float logit) {
    const double before = std::exchange(max, std::max(max, logit));
    sum = sum * std::exp2(before - max) + std::exp2(double{logit} - max);
  }
};

class HeadBackward {
 public:
  HeadBackward(const AttentionBackwardArgs& args, const BackwardTask& task,
               const BackwardWorkspace& work, const BackwardOperands& operands,
               RelativeTables& tables, Prefetchers& prefetchers)
      : args_(args),
        task_(task),
        work_(work),
        x_(operands),
        tables_(tables),
        prefetchers_(prefetchers),
        variant_(args.forward, work.variant, operands.sequence),
        writes_directly_(can_write_directly()) {}

  // If keys are shared, their sums go on from one sequence of the task to the next.
  void run(int64_t kv_head) {
    kv_head_ = kv_head;
    variant_.move_to(kv_head);
    const bool shares = args_.forward.shares_keys();
    const bool sums_keys = task_.of_keys && !writes_directly_;
    if (sums_keys && (!shares || x_.sequence == task_.sequences.begin)) {
      std::fill_n(work_.key_sums, x_.keys.size() * work_.key_pitch, 0.0F);
      std::fill_n(work_.value_sums, x_.keys.size() * work_.value_pitch, 0.0F);
    }
    const bool sums_diagonals = task_.of_queries && work_.diagonals != nullptr;
    if (sums_diagonals) {
      std::fill_n(work_.diagonals, (x_.queries + x_.key_count) * x_.group + kLanes, 0.0F);
    }
    const Span all = task_.of_queries ? x_.rows : blocks_seeing(x_.keys);
    for_each_block(all, work_.rows, [&](Span rows) HWY_ATTR {
      list_rows(rows);
      if (!task_.of_queries && variant_.mask().visible({0, rows.size()}, x_.keys).empty()) return;
      start_rows();
      for_each_pair(x_.keys, [&](Span some, Span keys) HWY_ATTR { add_block(some, keys); });
      if (task_.of_queries) finish_rows();
    });
    if (sums_diagonals) tables_.add(x_.sequence, kv_head, work_.diagonals);
    if (sums_keys && (!shares || x_.sequence + 1 == task_.sequences.end)) {
      write_rows(like_keys(work_.key_sums), scale(), key_rows(x_.keys), x_.of_key);
      write_rows(like_values(work_.value_sums), 1, key_rows(x_.keys), x_.of_value);
    }
  }

 private:
  static constexpr int64_t kPitch = BackwardWorkspace::kColumnPitch;

  const AttentionVariant& options() const { return args_.forward.variant; }
  float scale() const { return static_cast<float>(options().scale); }
  float sink_logit(int64_t head) const {
    return options().sinks != nullptr ? static_cast<float>(options().sinks[head] * kLog2E)
                                      : -INFINITY;
  }
  Rows<float> like_keys(float* data) const { return {data, work_.key_pitch}; }
  Rows<float> like_values(float* data) const { return {data, work_.value_pitch}; }
  HeadRows query_rows() const { return {kv_head_, x_.group, listed_}; }
  HeadRows key_rows(Span keys) const { return {kv_head_, 1, keys}; }

  // One block must set every element of the gradients, as floats that lie at one stride.
  bool can_write_directly() {
    const int64_t rows = x_.rows.size();
    if (!x_.is_short() || rows == 0 || x_.keys.empty() || x_.group > 1 ||
        args_.forward.shares_keys() || variant_.mask().has_ranges() || !is_plain_float(x_.of_key) ||
        !is_plain_float(x_.of_value) || !is_plain_float(x_.of_query)) {
      return false;
    }
    list_rows(x_.rows);
    const auto seen_by = [&](Span some) { return variant_.mask().visible(some, x_.keys).size(); };
    return seen_by({0, rows}) == x_.keys.size() && seen_by({0, 1}) > 0 &&
           seen_by({rows - 1, rows}) > 0;
  }

  static Rows<float> in_place(const SequenceHeads& x, const HeadRows& rows) {
    return {x.at<float>(rows.rows.begin, rows.kv_head), x.token_stride};
  }

  // A short head is read too few times to be worth a copy.
  Rows<const float> fetch(const SequenceHeads& x, const HeadRows& rows, Rows<float> buffer) const {
    const bool can_transpose = is_plain_float(x) && x.size % kColumnsAtOnce<float> == 0;
    if (x_.is_short() && rows.group == 1 && can_transpose) return in_place(x, rows);
    read_rows(x, rows, buffer);
    return buffer;
  }

  void multiply_into(const Destination& to, const LeftMatrix& left, Rows<const float> right,
                     int64_t columns) {
    x_.is_short() ? multiply(left, right, columns, to, prefetchers_.next_sequence)
                  : multiply(left, right, columns, to, prefetchers_.next_head);
  }

  // The transposed features of the rows in flight from `row`, to the end of its block.
  static Rows<float> columns(Rows<float> blocks, int64_t row) {
    const int64_t block_floats = blocks.pitch * kPitch;
    return {blocks.data + row / kBackwardRowBlock * block_floats + row % kBackwardRowBlock, kPitch};
  }

  // The whole blocks of the sequence's rows whose windows hold any of `keys`.
  Span blocks_seeing(Span keys) const {
    const Span rows = rows_that_see(keys, options().visibility, variant_.rows().first_position,
                                    x_.queries, x_.group);
    const int64_t block = kBackwardRowBlock;
    return x_.rows.within({rows.begin / block * block, (rows.end + block - 1) / block * block});
  }

  // Calls visit(rows in flight, keys) on what is visible of each block of both.
  template <class Visit>
  HWY_INLINE void for_each_pair(Span among, const Visit& visit) {
    const Mask& mask = variant_.mask();
    const Span all{0, listed_.size()};
    for_each_block(mask.visible(all, among), kBackwardKeyBlock, [&](Span block) HWY_ATTR {
      check_for_interrupt();
      staged_ = mask.visible(all, block);
      if (staged_.empty()) return;
      keys_ = fetch(x_.key, key_rows(staged_), like_keys(work_.keys));
      values_ = fetch(x_.value, key_rows(staged_), like_values(work_.values));
      for_each_block(all, kBackwardRowBlock, [&](Span rows) HWY_ATTR {
        // The others may hold NaN.
        const Span keys = mask.visible(rows, block);
        if (keys.empty()) return;
        const auto is_blind = [&](int64_t first) HWY_ATTR {
          return mask.visible(rows.within({first, first + kLanes}), keys).empty();
        };
        while (is_blind(rows.begin)) rows.begin += kLanes;
        while (is_blind(whole_vectors(rows.end) - kLanes))
          rows.end = whole_vectors(rows.end) - kLanes;
        visit(rows, keys);
      });
    });
  }

  void list_rows(Span rows) {
    if (rows.begin != listed_.begin || rows.end != listed_.end)
      variant_.list_rows(1, rows, rows.size());
    listed_ = rows;
  }

  HWY_NOINLINE void start_rows() {
    queries_ = fetch(x_.query, query_rows(), like_keys(work_.queries));
    cotangents_ = fetch(x_.cotangent.values, query_rows(), like_values(work_.cotangents));
    transpose_blocks(queries_, x_.query.size, variant_.query_scale(),
                     like_keys(work_.query_columns));
    if (variant_.has_softmax()) start_softmax();
    transpose_blocks(cotangents_, x_.value.size, 1, like_values(work_.cotangent_columns));
    if (!writes_directly_) std::fill_n(work_.query_sums, listed_.size() * work_.key_pitch, 0.0F);
    std::fill_n(work_.slope_terms, whole_vectors(listed_.size()), 0.0F);
  }

  void transpose_blocks(Rows<const float> from, int64_t size, float factor, Rows<float> to) const {
    for_each_block({0, listed_.size()}, kBackwardRowBlock, [&](Span block) HWY_ATTR {
      transpose(from.from(block.begin), block.size(), size, factor, columns(to, block.begin));
    });
  }

  void start_softmax() {
    bool has_coarse_rows = false;
    query_rows().for_each([&](int64_t row, int64_t token, int64_t head) {
      const float lse = *x_.output.lse.at<float>(token, head);
      has_coarse_rows |= is_coarse(lse);
      // A row without a finite logit has no weights, and must not compute -inf - -inf.
      work_.lse[row] = lse == -INFINITY ? INFINITY : static_cast<float>(lse * kLog2E);
      work_.deltas[row] =
          x_.cotangent.lse.data != nullptr ? -*x_.cotangent.lse.at<float>(token, head) : 0;
    });
    for (int64_t spare = listed_.size(); spare % kLanes != 0; ++spare) {
      work_.lse[spare] = work_.deltas[spare] = 0;
    }
    block_gives_deltas_ = !x_.needs_output() && !has_coarse_rows;
    if (!block_gives_deltas_) add_output_to_deltas();
    if (has_coarse_rows) renormalise();
  }

  HWY_NOINLINE void add_output_to_deltas() const {
    const Rows<const float> cotangents = cotangents_;
    const SequenceHeads output = x_.output.values;
    visit_float_dtype(output.dtype, [&]<class T>(T) JAGGED_INLINE {
      query_rows().for_each([&](int64_t row, int64_t token, int64_t head) JAGGED_INLINE {
        const T* from = output.at<T>(token, head);
        Vec sum = splat(0);
        for (int64_t i = 0; i < output.size; i += kLanes) {
          const Vec x =
              load_some(from + i * output.feature_stride, output.feature_stride, output.size - i);
          sum = hn::MulAdd(x, load(cotangents[row] + i), sum);
        }
        work_.deltas[row] += hn::GetLane(hn::SumOfLanes(kFloats, sum));
      });
    });
  }

  // From the very logits that add_block will compute, over all keys and not only the task's.
  HWY_NOINLINE void renormalise() {
    // They are about to change, so they may not stay in place.
    read_rows(x_.cotangent.values, query_rows(), like_values(work_.cotangents));
    cotangents_ = like_values(work_.cotangents);
    std::vector<RunningSoftmax> softmaxes(listed_.size());
    for_each_pair({0, x_.key_count}, [&](Span rows, Span keys) HWY_ATTR {
      make_logits(rows, keys);
      for (int64_t key = 0; key < keys.size(); ++key) {
        for (int64_t row = 0; row < rows.size(); ++row) {
          softmaxes[rows.begin + row].add(work_.weights[key * kPitch + row]);
        }
      }
    });
    query_rows().for_each([&](int64_t row, int64_t token, int64_t head) {
      if (!is_coarse(*x_.output.lse.at<float>(token, head))) return;
      RunningSoftmax& softmax = softmaxes[row];
      softmax.add(sink_logit(head));
      work_.lse[row] = softmax.max;
      const auto sum = static_cast<float>(softmax.sum);
      work_.deltas[row] /= sum;
      for (int64_t i = 0; i < x_.value.size; ++i) like_values(work_.cotangents)[row][i] /= sum;
    });
  }

  void finish_rows() const {
    if (!writes_directly_)
      write_rows(like_keys(work_.query_sums), scale(), query_rows(), x_.of_query);
    if (x_.sink_terms.data == nullptr && x_.slope_terms.data == nullptr) return;
    query_rows().for_each([&](int64_t row, int64_t token, int64_t head) {
      if (x_.sink_terms.data != nullptr) {
        *x_.sink_terms.at<float>(token, head) =
            -std::exp2(sink_logit(head) - work_.lse[row]) * work_.deltas[row];
      }
      if (x_.slope_terms.data != nullptr)
        *x_.slope_terms.at<float>(token, head) = work_.slope_terms[row];
    });
  }

  // Sets `to`, as [key][row], to the products of staged keys or values with transposed rows.
  void multiply_by_rows(Rows<const float> staged, int64_t size, Span keys, Rows<float> blocks,
                        Span rows, float* to) {
    multiply_into({{to, kPitch}},
                  {staged[keys.begin - staged_.begin], keys.size(), size, staged.pitch},
                  columns(blocks, rows.begin), rows.size());
  }

  void make_logits(Span rows, Span keys) {
    multiply_by_rows(keys_, x_.key.size, keys, like_keys(work_.query_columns), rows, work_.weights);
    variant_.to_logits(rows, keys, {work_.weights, kPitch}, work_.cap_slopes);
  }

  void add_block(Span rows, Span keys) {
    make_logits(rows, keys);
    multiply_by_rows(values_, x_.value.size, keys, like_values(work_.cotangent_columns), rows,
                     work_.of_scores);
    const BlockScores scores(variant_, work_, rows, keys);
    scores.differentiate(block_gives_deltas_);
    if (task_.of_queries) add_to_biases(scores);
    if (options().softcap > 0) scores.through_cap();

    const LeftMatrix weights{work_.weights, keys.size(), rows.size(), kPitch};
    const LeftMatrix of_scores{work_.of_scores, keys.size(), rows.size(), kPitch};
    const auto into = [&](Rows<float> sums, const SequenceHeads& gradient, float factor) {
      if (!writes_directly_) return Destination{.rows = sums, .adds = true};
      return Destination{.rows = in_place(gradient, key_rows({0, 0})), .factor = factor};
    };
    if (task_.of_keys) {
      const int64_t first = keys.begin - x_.keys.begin;
      multiply_into(into(like_values(work_.value_sums).from(first), x_.of_value, 1), weights,
                    cotangents_.from(rows.begin), x_.value.size);
      multiply_into(into(like_keys(work_.key_sums).from(first), x_.of_key, scale()), of_scores,
                    queries_.from(rows.begin), x_.key.size);
    }
    if (task_.of_queries) {
      multiply_into(into(like_keys(work_.query_sums).from(rows.begin), x_.of_query, scale()),
                    of_scores.transposed(), keys_.from(keys.begin - staged_.begin), x_.key.size);
    }
  }

  void add_to_biases(const BlockScores& scores) const {
    if (x_.slope_terms.data != nullptr) scores.add_slope_terms();
    if (args_.relative_bias != nullptr) {
      scores.add_to_diagonals(work_.diagonals + x_.key_count * x_.group + listed_.begin);
    }
    if (args_.bias.starts != nullptr) scores.write_pairs(options().bias.value(), args_.bias);
  }

  const AttentionBackwardArgs& args_;
  const BackwardTask& task_;
  const BackwardWorkspace& work_;
  const BackwardOperands& x_;
  RelativeTables& tables_;
  Prefetchers& prefetchers_;
  Variant variant_;
  int64_t kv_head_ = 0;
  // The sequence's rows that are in flight, and its keys that are in the workspace.
  Span listed_;
  Span staged_;
  // Those rows and keys as floats.
  Rows<const float> queries_ = {};
  Rows<const float> cotangents_ = {};
  Rows<const float> keys_ = {};
  Rows<const float> values_ = {};
  bool block_gives_deltas_ = false;
  // Whether the products go straight to the gradients, with no sums between.
  const bool writes_directly_;
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
