#pragma once

#include <cstdint>
#include <optional>

#include "kernels/interface/attention/page_table.h"
#include "kernels/interface/attention/plan_cache.h"
#include "kernels/interface/attention/variant.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

inline constexpr int64_t kMaxHeadSize = 576;
inline constexpr int64_t kMaxGpuBackwardHeadSize = 256;

// On a GPU, a sequence's keys, and its queries times the heads in a group, are fewer than this.
inline constexpr int64_t kMaxGpuRows = int64_t{1} << 29;

// An output [tokens, heads, size] with its log-sum-exp, f32[tokens, heads].
struct AttentionOutput {
  Tokens values;
  // Not wanted if its `starts` is null.
  Tokens lse;
};

// Query, key and value are [tokens, heads, size], of the output's dtype.
struct AttentionArgs {
  Lengths query_lengths;
  // As many, or else one that all queries share.
  Lengths key_lengths;
  Tokens query;
  Tokens key;
  Tokens value;
  AttentionOutput output;
  // If there is one, key and value are pools. Only the entries that PageUse names are followed.
  std::optional<PageTable> pages = {};

  AttentionVariant variant = {};
  // For this pair of lengths. Only on a GPU.
  PlanCache* plans = nullptr;

  constexpr bool shares_keys() const { return key_lengths.count != query_lengths.count; }
  // Which sequence of key, value and pages belongs to this one of the query.
  constexpr int64_t key_sequence(int64_t sequence) const { return shares_keys() ? 0 : sequence; }
  constexpr int64_t key_count(int64_t sequence) const {
    return key_lengths.lengths[key_sequence(sequence)];
  }

  int64_t heads() const { return query.rows.sizes[1]; }
  int64_t kv_heads() const { return key.rows.sizes[1]; }
  // Query heads per KV head.
  int64_t group() const { return heads() / kv_heads(); }
  int64_t head_size() const { return query.rows.sizes[2]; }
  int64_t value_size() const { return value.rows.sizes[2]; }
};
JAGGED_DECLARE_KERNEL(attention, AttentionArgs);

namespace cuda {
// Whether this build has machine code for sm_90a.
bool has_hopper_kernels();
}  // namespace cuda

struct MergeAttentionArgs {
  Lengths lengths;
  AttentionOutput a;
  AttentionOutput b;
  AttentionOutput merged;
};
JAGGED_DECLARE_KERNEL(merge_attention, MergeAttentionArgs);

}  // namespace jagged::kernels
