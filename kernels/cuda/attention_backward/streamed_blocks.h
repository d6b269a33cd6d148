#pragma once

#include "kernels/cuda/attention/tile/fragments.h"
#include "kernels/cuda/attention/tile/seen_blocks.h"
#include "kernels/cuda/attention_backward/task.h"

// What the ranges and the biases do to the blocks that a task streams.
namespace jagged::kernels::cuda {

template <class Shape>
class StreamedBlocks {
 public:
  JAGGED_DEVICE StreamedBlocks(const BackwardParameters& p, const BackwardTask& task)
      : p_(p), task_(task) {}

  // As SeenBlocks's.
  JAGGED_DEVICE int seek(int from) {
    const typename Shape::Variant variant(p_.variant);
    if (!variant.has_ranges()) return from;
    return blocks_.seek(from, task_.stream_end, [&](int first) {
      if (!task_.owns_queries()) return survey_queries(first);
      return survey_keys<Shape::kKeys>(variant, task_.query_rows(p_), task_.first_own, first);
    });
  }
  JAGGED_DEVICE bool is_whole(int block) const {
    return !Shape::Variant::kIsGeneral || blocks_.is_whole(block);
  }

 private:
  // A lane takes a block. Reading each query's ranges would cost much of what skipping it saves.
  JAGGED_DEVICE BlockBits survey_queries(int first_row) const {
    const QueryRows rows = task_.query_rows(p_);
    const int begin = first_row + lane_index() * Shape::kKeys;
    if (begin >= rows.row_end) return {};
    const int last_token = rows.token(std::min(begin + Shape::kKeys, rows.row_end) - 1);
    const uint32_t own_bit = 1U << lane_index();
    BlockBits bits;
    JAGGED_NO_UNROLL
    for (int token = rows.token(begin) / RangeSummary::kQueries * RangeSummary::kQueries;
         token <= last_token; token += RangeSummary::kQueries) {
      const RangeSummary* summaries = p_.summary_of(rows.sequence, token);
      bool is_whole = false;
      JAGGED_NO_UNROLL
      for (int64_t i = 0; i < p_.variant.ranges_per_query; ++i) {
        const RangeSummary ranges = summaries[i];
        if (ranges.hull_begin < rows.key_end && task_.first_own < ranges.hull_end)
          bits.seen = own_bit;
        is_whole |= ranges.common_begin <= task_.first_own && rows.key_end <= ranges.common_end;
      }
      if (!is_whole) bits.whole = ~own_bit;
    }
    return bits;
  }

  const BackwardParameters& p_;
  const BackwardTask& task_;
  SeenBlocks<Shape::kKeys> blocks_;
};

// See Variant::find_biases. All lanes call this together.
template <class Shape, bool kOwnsQueries>
JAGGED_DEVICE Scores<Shape> biases_of_block(const BackwardParameters& p, const BackwardTask& task,
                                            int first_streamed, bool is_whole) {
  Scores<Shape> biases;
  if constexpr (Shape::Variant::kIsGeneral) {
    const typename Shape::Variant variant(p.variant);
    const int first_own = task.first_own + Shape::first_row_of_warp();
    if (variant.has_biases() || !is_whole) {
      variant.template find_biases<kOwnsQueries>(
          biases, task.query_rows(p), kOwnsQueries ? first_own : first_streamed,
          kOwnsQueries ? first_streamed : first_own, is_whole);
    }
  }
  return biases;
}

}  // namespace jagged::kernels::cuda
