#pragma once

#include "kernels/cuda/attention/tile/loads.h"
#include "kernels/cuda/attention/tile/products.h"
#include "kernels/cuda/attention/tile/stores.h"
#include "kernels/cuda/attention_backward/coarse_rows.h"
#include "kernels/cuda/attention_backward/weights.h"

// One kernel for all three gradients. To the forward call's products and tiles, a task's own rows
// are the queries and the rows that it streams are the keys.
namespace jagged::kernels::cuda {

// A block's shared memory: two tiles of its own rows, two stages of two streamed tiles, the terms
// of its own queries or two stages of the streamed ones', and each warp's room for BiasGradients.
template <class Shape>
struct BackwardLayout {
  using Own = typename Shape::Queries;
  using Streamed = typename Shape::Keys;

  static constexpr int kStreamedOffset = 2 * Own::kBytes;
  static constexpr int kTermsOffset = kStreamedOffset + 4 * Streamed::kBytes;
  static constexpr int kStagingOffset =
      kTermsOffset + 16 * std::max(Shape::kRows, 2 * Shape::kKeys);
  static constexpr int kStagingBytes =
      Shape::Variant::kIsGeneral ? BiasGradients<Shape>::kStagingBytes : 0;
  static constexpr int kBytes = kStagingOffset + Shape::kWarps * kStagingBytes;
  static_assert(kBytes <= kSharedBytesLimit && Shape::kKeys <= Shape::kThreads);

  static JAGGED_DEVICE Own own(bool weighed) { return {shared_memory() + weighed * Own::kBytes}; }
  static JAGGED_DEVICE Streamed streamed(int stage, bool weighed) {
    return {shared_memory() + kStreamedOffset + (2 * stage + weighed) * Streamed::kBytes};
  }
  static JAGGED_DEVICE SharedAddress terms(int stage) {
    return shared_memory() + kTermsOffset + stage * 16 * Shape::kKeys;
  }
  static JAGGED_DEVICE SharedAddress staging() {
    return shared_memory() + kStagingOffset + warp_index() * kStagingBytes;
  }
};

// Starts to load `count` rows of a side, from `first`, to `scored` and the tile after it.
template <class Shape, class Shared>
JAGGED_DEVICE void load_side(const BackwardParameters& p, const BackwardTask& task, bool of_queries,
                             int first, int count, Shared scored, int stage) {
  const Side& side = of_queries ? p.queries : p.keys;
  JAGGED_NO_UNROLL
  for (int i = 0; i < 2; ++i) {
    load_rows<Shape::kThreads>(Shared{scored.base + i * Shared::kBytes},
                               task.rows(side, i == 0 ? side.scored : side.weighed, first), count);
  }
  if (of_queries && thread_index() < Shared::kRows) {
    copy_async(BackwardLayout<Shape>::terms(stage) + 16 * thread_index(),
               p.terms + p.first_row(task.sequence, task.kv_head) + first + thread_index(),
               thread_index() < count);
  }
}

// Calls step(scores, first streamed row, stage, is_whole) for each block of the other side that the
// ranges leave.
template <class Shape, class Step>
JAGGED_DEVICE void mainloop(const BackwardParameters& p, const BackwardTask& task,
                            const Products<Shape>& products, const Step& step) {
  using Layout = BackwardLayout<Shape>;
  StreamedBlocks<Shape> blocks(p, task);
  const int first = blocks.seek(task.stream_begin);
  if (first >= task.stream_end) return;
  load_side<Shape>(p, task, task.owns_queries(), task.first_own, task.own_count, Layout::own(false),
                   0);

  // The first turn only loads.
  JAGGED_NO_UNROLL
  for (int current = first - Shape::kKeys, next = 0, stage = 1; current < task.stream_end;
       current = next, stage ^= 1) {
    const bool is_whole = blocks.is_whole(current);
    next = blocks.seek(current + Shape::kKeys);
    if (next > first) {
      // One barrier shows both that this stage has arrived and that the other is free.
      wait_for_copies<0>();
      sync_block();
    }
    if (next < task.stream_end) {
      load_side<Shape>(p, task, !task.owns_queries(), next, task.stream_end - next,
                       Layout::streamed(stage ^ 1, false), stage ^ 1);
    }
    commit_copies();
    if (next == first || Shape::first_row_of_warp() >= task.own_count) continue;

    Scores<Shape> scores;
    products.score(scores, Layout::own(false), Layout::streamed(stage, false));
    step(scores, current, stage, is_whole);
  }
}

// Each warp by itself, through its own rows of the first tile.
template <class Shape>
JAGGED_DEVICE void store_gradient(const BackwardParameters& p, const BackwardTask& task,
                                  const BackwardWeights<Shape>& weights, Outputs<Shape>& sums) {
  const auto staged = BackwardLayout<Shape>::own(false);
  if (task.owns_queries()) weights.finish_biases();
  sync_warp();
  JAGGED_UNROLL
  for (int i = 0; i < Shape::kOwnRows; ++i) {
    stage_row<Shape>(sums, i, task.gradient == kOfValue ? 1 : p.scale, staged);
    if (!task.owns_queries() || p.slope_terms.starts == nullptr) continue;
    const float term = weights.slope_term(i);
    if (Shape::own_row(i) < task.own_count && sums.first_column() == 0) {
      const Rows rows = task.rows(p.queries, p.slope_terms, task.first_own);
      *reinterpret_cast<float*>(rows.at(Shape::own_row(i))) = term;
    }
  }
  sync_warp();
  const Rows rows = task.rows(task.own(p), p.gradients[task.gradient], task.first_own);
  if (rows.operand.in_chunks) return store_chunks<Shape>(rows, task.own_count, staged);
  store_elements<Shape>(rows, task.own_count, staged);
}

template <class Shape>
JAGGED_DEVICE void sum_gradient(const BackwardParameters& p, BackwardTask task) {
  using Layout = BackwardLayout<Shape>;
  const Products<Shape> products;
  BackwardWeights<Shape> weights(p, task, Layout::staging());
  Outputs<Shape> sums;
  const auto step = [&](Scores<Shape>& scores, int first_streamed, int stage, bool is_whole) {
    const bool of_value = task.gradient == kOfValue;
    Scores<Shape> of_weights;
    if (!of_value) products.score(of_weights, Layout::own(true), Layout::streamed(stage, true));
    weights.update(scores, of_weights, first_streamed, is_whole,
                   Layout::terms(task.owns_queries() ? 0 : stage));
    products.accumulate(sums, scores, Layout::streamed(stage, of_value));
  };
  // A tile of shared keys streams the queries of every sequence in turn.
  do {
    mainloop<Shape>(p, task, products, step);
    if (!task.is_shared(task.own(p))) break;
    sync_block();
  } while (task.turn_to_next_sequence(p));
  if (Shape::first_row_of_warp() < task.own_count) store_gradient<Shape>(p, task, weights, sums);
}

// From the very scores that the gradients will compute.
template <class Shape>
JAGGED_DEVICE void renormalise(const BackwardParameters& p, const BackwardTask& task) {
  CoarseRows<Shape> rows(p, task);
  mainloop<Shape>(p, task, Products<Shape>(),
                  [&](Scores<Shape>& scores, int first_key, int, bool is_whole) {
                    rows.add(scores, first_key, is_whole, BackwardLayout<Shape>::terms(0));
                  });
  sync_block();
  rows.store();
}

template <class Shape>
JAGGED_KERNEL(Shape::kThreads, Shape::kBlocks)
void attention_backward_kernel(JAGGED_PARAMETER BackwardParameters p) {
  using Variant = typename Shape::Variant;
  if (!p.passes() || !Variant(p.variant).passes()) return;
  if (p.renormalises && *p.has_coarse_rows == 0) return;
  for (int64_t index = p.tasks.begin + block_index(); index < p.tasks.end; index += block_count()) {
    const BackwardTask task(p, index, Shape::kRows, Variant::kIsGeneral);
    if (task.own_count == 0) continue;
    if (!p.renormalises) {
      sum_gradient<Shape>(p, task);
    } else if constexpr (Shape::kWarps == 1) {
      if (task.owns_queries()) renormalise<Shape>(p, task);
    }
    sync_block();
  }
}

}  // namespace jagged::kernels::cuda
