#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/attention/workspace.h"
#include "kernels/cpu/attention_backward/plan.h"

namespace jagged::kernels::cpu {

// One worker's tiles, as floats. Only the sums for keys, values and diagonals grow with a sequence.
struct BackwardWorkspace {
  // From one line of a matrix over a block of rows to the next.
  static constexpr int64_t kColumnPitch = pitch_for(kBackwardRowBlock);

  // With null `memory`, this only measures `bytes`.
  BackwardWorkspace(const AttentionBackwardArgs& backward, const RelativeStrips& relative,
                    int64_t most_keys, std::byte* memory)
      : key_pitch(pitch_for(backward.forward.head_size())),
        value_pitch(pitch_for(backward.forward.value_size())),
        rows(std::clamp<int64_t>(kRowFloats / (3 * key_pitch + 2 * value_pitch) / kBackwardRowBlock,
                                 1, 8) *
             kBackwardRowBlock) {
    Arena arena{memory};
    for (float** array : {&queries, &query_sums}) arena.take(*array, rows * key_pitch);
    arena.take(cotangents, rows * value_pitch);
    arena.take(query_columns, rows / kBackwardRowBlock * key_pitch * kColumnPitch);
    arena.take(cotangent_columns, rows / kBackwardRowBlock * value_pitch * kColumnPitch);
    for (float** array : {&lse, &deltas, &slope_terms}) arena.take(*array, rows);
    arena.take(keys, kBackwardKeyBlock * key_pitch);
    arena.take(values, kBackwardKeyBlock * value_pitch);
    for (float** array : {&weights, &of_scores, &cap_slopes}) {
      arena.take(*array, kBackwardKeyBlock * kColumnPitch);
    }
    arena.take(key_sums, most_keys * key_pitch);
    arena.take(value_sums, most_keys * value_pitch);
    const AttentionArgs& args = backward.forward;
    if (backward.relative_bias != nullptr) {
      arena.take(diagonals,
                 (args.query_lengths.length_bound + args.key_lengths.length_bound) * args.group() +
                     kMaxLanes);
    }
    variant = {args, relative, rows, arena};
    bytes = arena.bytes;
  }

  int64_t key_pitch;
  int64_t value_pitch;
  // The most query rows in flight.
  int64_t rows;
  int64_t bytes = 0;

  // For the rows in flight. The log-sum-exp is in units of log 2. A coarse one gives way to the
  // largest logit, and the cotangent and delta are divided by the denominator.
  float* queries = nullptr;
  float* query_sums = nullptr;
  float* cotangents = nullptr;
  float* lse = nullptr;
  float* deltas = nullptr;
  float* slope_terms = nullptr;
  // For each block of them, as [feature][row].
  float* query_columns = nullptr;
  float* cotangent_columns = nullptr;

  // One block.
  float* keys = nullptr;
  float* values = nullptr;

  // [key][row], for one block of each.
  float* weights = nullptr;
  float* of_scores = nullptr;
  float* cap_slopes = nullptr;

  // For the task's keys.
  float* key_sums = nullptr;
  float* value_sums = nullptr;

  // For RelativeTables::add, if that is wanted.
  float* diagonals = nullptr;

  VariantSpace variant;

 private:
  // The rows in flight stay within half of a 1 MiB L2 cache.
  static constexpr int64_t kRowFloats = 128 << 10;
};

}  // namespace jagged::kernels::cpu
