#pragma once

#include "kernels/cuda/attention/normaliser.h"
#include "kernels/cuda/attention/tile/fragments.h"
#include "kernels/cuda/attention_backward/streamed_blocks.h"

namespace jagged::kernels::cuda {

// Finds the largest logit and the denominator of a task's queries, and keeps those of the rows
// whose log-sum-exp is coarse.
template <class Shape>
class CoarseRows {
 public:
  JAGGED_DEVICE CoarseRows(const BackwardParameters& p, const BackwardTask& task)
      : p_(p), task_(task) {}

  JAGGED_DEVICE void add(Scores<Shape>& scores, int first_key, bool is_whole,
                         SharedAddress all_terms) {
    const Variant variant(p_.variant);
    Scores<Shape> biases = biases_of_block<Shape, true>(p_, task_, first_key, is_whole);
    JAGGED_UNROLL
    for (int row = 0; row < Shape::kOwnRows; ++row) {
      const auto terms = load_shared<RowTerms>(all_terms + 16 * Shape::own_row(row));
      JAGGED_UNROLL
      for (int column = 0; column < scores.kOwnColumns; ++column) {
        const int key = first_key + scores.first_column() + scores.column_offset(column);
        const int ahead = key - terms.position;
        float score = scores.at(row, column);
        if (variant.has_softcap()) score = variant.capped(score);
        if (!variant.is_in_window(ahead) || key >= task_.stream_end) continue;
        const float logit = variant.logit(score, terms.slope, absolute(static_cast<float>(ahead)));
        rows_[row].add(Variant::biased(logit, biases.at(row, column)), 1);
      }
    }
  }

  JAGGED_DEVICE void store() {
    JAGGED_UNROLL
    for (int i = 0; i < Shape::kOwnRows; ++i) {
      Running& all = rows_[i];
      for (int mask = 1; mask < 4; mask *= 2)
        all.add(shuffle_xor(all.max, mask), shuffle_xor(all.sum, mask));
      if (Shape::own_row(i) >= task_.own_count || Scores<Shape>::first_column() != 0) continue;
      const int row = task_.first_own + Shape::own_row(i);
      if (!is_coarse(*reinterpret_cast<const float*>(task_.rows(p_.queries, p_.lse, 0).at(row))))
        continue;
      const Divisor& group = p_.queries.group;
      const float sink =
          Variant(p_.variant)
              .sink_logit(int64_t{task_.kv_head} * group.value + group.remainder(row));
      all.add(sink, 1);
      const int64_t index = p_.first_row(task_.sequence, task_.kv_head) + row;
      p_.terms[index].lse = all.max;
      p_.log_sums[index] = log2(all.sum);
      if (p_.sink_terms.starts == nullptr) continue;
      *reinterpret_cast<float*>(task_.rows(p_.queries, p_.sink_terms, 0).at(row)) =
          -exp2(sink - all.max) / all.sum * p_.terms[index].delta;
    }
  }

 private:
  using Variant = typename Shape::Variant;

  struct Running {
    float max = kLowest;
    float sum = 0;

    JAGGED_DEVICE void add(float logit, float count) {
      const float before = max;
      max = larger(max, logit);
      sum = sum * exp2(before - max) + count * exp2(logit - max);
    }
  };

  const BackwardParameters& p_;
  const BackwardTask& task_;
  Running rows_[Shape::kOwnRows];
};

}  // namespace jagged::kernels::cuda
