#pragma once

#include "kernels/cuda/attention/tile/fragments.h"
#include "kernels/cuda/attention_backward/bias_gradients.h"
#include "kernels/cuda/attention_backward/streamed_blocks.h"

namespace jagged::kernels::cuda {

// Recomputes a block's weights from its products, and from them the products' gradient.
template <class Shape>
class BackwardWeights {
 public:
  JAGGED_DEVICE BackwardWeights(const BackwardParameters& p, const BackwardTask& task,
                                SharedAddress staging)
      : p_(p),
        task_(task),
        bias_gradients_(p, task, staging),
        has_coarse_rows_(*p.has_coarse_rows != 0) {}

  // Leaves in `scores` what the task's last product needs: the weights for the value's gradient,
  // and otherwise the products' gradient, short of the scale. `terms` are the block's queries'.
  JAGGED_DEVICE void update(Scores<Shape>& scores, Scores<Shape>& of_weights, int first_streamed,
                            bool is_whole, SharedAddress terms) {
    if (variant().has_softcap()) {
      JAGGED_UNROLL
      for (int row = 0; row < Shape::kOwnRows; ++row) {
        scores.update_row(row, [&](float x, int) { return variant().capped(x); });
      }
    }
    const bool is_plain = variant().only_scales() && variant().has_softmax() && is_whole &&
                          !has_coarse_rows_ && is_all_visible(first_streamed);
    const Block block{first_streamed, is_whole, terms};
    if (task_.owns_queries()) {
      if (is_plain) return differentiate<true, true>(scores, of_weights, block);
      return differentiate<true, false>(scores, of_weights, block);
    }
    if (is_plain) return differentiate<false, true>(scores, of_weights, block);
    differentiate<false, false>(scores, of_weights, block);
  }

  // After the last block of a task that owns queries.
  JAGGED_DEVICE void finish_biases() const {
    if constexpr (Variant::kIsGeneral) bias_gradients_.finish();
  }

  // All lanes call this together.
  JAGGED_DEVICE float slope_term(int own_row) const { return row_sum(slope_terms_[own_row]); }

 private:
  using Variant = typename Shape::Variant;

  struct Block {
    int first_streamed;
    bool is_whole;
    SharedAddress terms;
  };

  JAGGED_DEVICE Variant variant() const { return Variant(p_.variant); }

  // Queries that the sequence lacks are zeros, and add nothing without a mask.
  JAGGED_DEVICE bool is_all_visible(int first_streamed) const {
    const bool by_rows = task_.owns_queries();
    const int first_row = by_rows ? task_.first_own : first_streamed;
    const int last_row = first_row + (by_rows ? Shape::kRows : Shape::kKeys) - 1;
    const int first_key = by_rows ? first_streamed : task_.first_own;
    const int last_key = first_key + (by_rows ? Shape::kKeys : Shape::kRows) - 1;
    const auto position = [&](int row) {
      return task_.first_position + static_cast<int>(p_.queries.group.divide(row));
    };
    return last_key < task_.key_count &&
           variant().first_in_window(position(last_row)) <= first_key &&
           variant().last_in_window(position(first_row)) >= last_key;
  }

  JAGGED_DEVICE float log_sum(int row) const {
    const int end = task_.owns_queries() ? task_.first_own + task_.own_count : task_.stream_end;
    return row < end ? p_.log_sums[p_.first_row(task_.sequence, task_.kv_head) + row] : 0;
  }

  template <bool kOwnsQueries, bool kIsPlain>
  JAGGED_DEVICE void differentiate(Scores<Shape>& scores, Scores<Shape>& of_weights,
                                   const Block& block) {
    const int first_streamed = block.first_streamed;
    // Each gives way to its gradient.
    Scores<Shape> biases;
    if constexpr (!kIsPlain) {
      biases = biases_of_block<Shape, kOwnsQueries>(p_, task_, first_streamed, block.is_whole);
    }
    JAGGED_UNROLL
    for (int i = 0; i < Shape::kOwnRows * scores.kOwnColumns; ++i) {
      const int own_row = i % Shape::kOwnRows;
      const int own_column = i / Shape::kOwnRows;
      const int row = Shape::own_row(own_row);
      const int column = scores.first_column() + scores.column_offset(own_column);
      const auto terms = load_shared<RowTerms>(block.terms + 16 * (kOwnsQueries ? row : column));
      const int key = kOwnsQueries ? first_streamed + column : task_.first_own + row;
      const int ahead = key - terms.position;
      const float distance = absolute(static_cast<float>(ahead));

      float& score = scores.at(own_row, own_column);
      float& bias = biases.at(own_row, own_column);
      const float logit =
          kIsPlain ? variant().scaled(score)
                   : Variant::biased(variant().logit(score, terms.slope, distance), bias);
      float weight;
      float of_score;
      if (kIsPlain || variant().has_softmax()) {
        float exponent = logit - terms.lse;
        if (!kIsPlain && has_coarse_rows_)
          exponent -= log_sum(kOwnsQueries ? task_.first_own + row : first_streamed + column);
        // By rounding, the largest logit may pass the log-sum-exp.
        weight = exp2(exponent > 0 ? 0 : exponent);
        of_score = weight * (of_weights.at(own_row, own_column) - terms.delta);
      } else {
        const Silu silu(logit);
        weight = silu.weight();
        of_score = silu.derivative() * of_weights.at(own_row, own_column);
      }
      if constexpr (!kIsPlain) {
        const bool is_visible = variant().is_in_window(ahead) &&
                                first_streamed + column < task_.stream_end && !Variant::hides(bias);
        if (kOwnsQueries && is_visible) slope_terms_[own_row] -= of_score * distance;
        bias = is_visible ? of_score : 0;
        if (variant().has_softcap()) of_score *= Variant::cap_derivative(score);
        if (!is_visible) weight = of_score = 0;
      }
      score = !kOwnsQueries && task_.gradient == kOfValue ? weight : of_score;
    }
    if constexpr (Variant::kIsGeneral && kOwnsQueries && !kIsPlain) {
      bias_gradients_.add(biases, first_streamed);
    }
  }

  const BackwardParameters& p_;
  const BackwardTask& task_;
  BiasGradients<Shape> bias_gradients_;
  const bool has_coarse_rows_;
  // Of this lane's columns only.
  float slope_terms_[Shape::kOwnRows] = {};
};

}  // namespace jagged::kernels::cuda
