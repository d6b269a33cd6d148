#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

#include "kernels/cpu/attention/segments.h"
#include "kernels/cpu/attention_variant/space.h"
#include "kernels/interface/attention/attention.h"

// How a call is cut into tasks. The query heads that share a KV head are folded into rows: row r of
// a KV head is token r / group, head r % group.
//
// Batch invariance rests on two rules. Keys are cut only where the sequence's own lengths say. Rows
// may be cut to suit the thread count, but only between whole tiles, and no row's sums depend on
// another's.
namespace jagged::kernels::cpu {

inline constexpr Span kEverything{0, kUnbounded};

// The most keys of a sequence that runs on the kernel for short ones, and the most rows: as many
// tokens, with eight query heads for each KV head.
inline constexpr int64_t kShortLength = 48;
inline constexpr int64_t kShortRows = 8 * kShortLength;

// Up to this many rows, the wide kernel takes the heads together.
inline constexpr int64_t kFewRows = kRowQuantum;

// A run of cheap segments takes one of this many parts of a thread's remaining work.
inline constexpr double kRunsPerThread = 3;

enum class Kernel : uint8_t { narrow, short_sequence, wide };

constexpr Kernel kernel_for(int64_t rows, int64_t keys) {
  if (rows <= 4 || (rows <= 12 && keys > kShortLength)) return Kernel::narrow;
  return rows <= kShortRows && keys >= 1 && keys <= kShortLength ? Kernel::short_sequence
                                                                 : Kernel::wide;
}

// Either some whole segments, or a part of one.
struct AttentionTask {
  Span segments;
  Span kv_heads;
  Span rows = kEverything;
  Span keys = kEverything;
  // If the keys are a chunk, the partial result that it fills.
  int64_t partial = -1;
  // Exactly one chunk of a sequence counts the sinks.
  bool with_sinks = true;
  double cost = 0;
};

// A sequence whose keys are cut into chunks, and the partial results to merge.
struct SplitSequence {
  int64_t sequence;
  Span partials;
};

// The segments from `first` that run together. With shared keys, the partial results of all at once
// would grow with the queries times the keys.
Span wave_from(const AttentionArgs& args, const Segments& segments, int64_t first);

struct AttentionPlan {
  AttentionPlan(const AttentionArgs& args, const Segments& segments, Span wave, int threads,
                std::pmr::memory_resource* memory);

  // Costliest first; on shared keys, those that read the same keys together.
  std::pmr::vector<AttentionTask> tasks;
  std::pmr::vector<SplitSequence> splits;
  // Partial result i holds the tokens partial_offsets[i] to partial_offsets[i + 1].
  std::pmr::vector<int64_t> partial_offsets;
};

}  // namespace jagged::kernels::cpu
