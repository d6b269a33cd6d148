#pragma once

#include "kernels/cuda/attention/normaliser.h"
#include "kernels/cuda/attention/parameters.h"
#include "kernels/interface/attention/backward.h"

// What the backward kernels are given. Rows are numbered as in the forward call.
namespace jagged::kernels::cuda {

// All that a weight needs of its row. The first and the slope are in base 2.
struct alignas(16) RowTerms {
  float lse;
  float delta;
  float slope;
  int position;
};

// The ranges with one index of kQueries adjacent queries.
struct alignas(16) RangeSummary {
  static constexpr int kQueries = 16;

  // The least span that holds them all, and the keys that each holds.
  int hull_begin;
  int hull_end;
  int common_begin;
  int common_end;
};

// The queries of a batch or its keys, with what goes with them.
struct Side {
  // The query and the output's cotangent, or the key and the value.
  Operand scored;
  Operand weighed;
  const int64_t* packed_offsets;
  int64_t count;
  // Whether its one sequence serves all of the other side's.
  bool is_shared;
  // Rows per token and KV head.
  Divisor group;
  // At least as many as there are tiles. See first_slot.
  int64_t slots;
  CapacityGuard guard;

  JAGGED_DEVICE int64_t length(int64_t sequence) const {
    return packed_offsets[sequence + 1] - packed_offsets[sequence];
  }

  // A sequence's tiles take the slots from here on. One spare slot each makes a schedule needless.
  JAGGED_DEVICE int64_t first_slot(int64_t sequence, int tile_rows) const {
    return packed_offsets[sequence] * group.value / tile_rows + sequence;
  }
};

// Which gradient a task sums, in the order in which they are started.
enum Gradient : uint8_t { kOfKey, kOfValue, kOfQuery, kGradients };

struct BackwardParameters {
  Side queries;
  Side keys;
  Operand gradients[kGradients];
  Operand output;
  Operand lse;
  // These may be absent, and without a softmax the two before.
  Operand lse_cotangent;
  Operand slope_terms;
  Operand sink_terms;
  Operand bias_gradient;
  // Null, or a table [group, width] for each warp of the launch that sums the queries' gradients.
  // Table i is for KV head i % kv_heads.
  float* relative_sums;
  // See summary_of.
  RangeSummary* summaries;
  // By sequence, KV head and row.
  RowTerms* terms;
  // Beside each: 0, unless the row's log-sum-exp is coarse. Its terms then have its largest logit
  // instead, and this is the logarithm of its denominator.
  float* log_sums;
  int* has_coarse_rows;
  // Whether this is the launch that finds those two, before the gradients.
  bool renormalises;

  DType dtype;
  int kv_heads;
  // Those of this launch: first the keys' and the values', and then the queries'.
  Span tasks;
  // The sequences that are this launch's, by the larger of their rows and their keys.
  Span extents;
  // With the variant's window.
  Visibility visibility;
  float scale;
  VariantParameters variant;

  JAGGED_DEVICE bool passes() const { return queries.guard.passes() && keys.guard.passes(); }

  // One for each range of a query. A sequence has a spare place, as in Side::first_slot.
  JAGGED_DEVICE RangeSummary* summary_of(int64_t sequence, int64_t token) const {
    const int64_t first = queries.packed_offsets[sequence] / RangeSummary::kQueries + sequence;
    return summaries + (first + token / RangeSummary::kQueries) * variant.ranges_per_query;
  }

  // In `terms` and `log_sums`.
  JAGGED_DEVICE int64_t first_row(int64_t sequence, int kv_head) const {
    const int64_t tokens =
        queries.packed_offsets[sequence] * kv_heads + kv_head * queries.length(sequence);
    return tokens * queries.group.value;
  }
};

}  // namespace jagged::kernels::cuda
