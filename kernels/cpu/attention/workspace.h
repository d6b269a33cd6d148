#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/attention/plan.h"
#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

// The most keys that go through the softmax at once. Each kernel's block_size() may take fewer.
inline constexpr int64_t kWideKeyBlock = kMaxBlockKeys;
inline constexpr int64_t kNarrowKeyBlock = 16;

// Floats from one row to the next: an odd number of cache lines, so that a column of rows spreads
// over all sets of the cache.
constexpr int64_t pitch_for(int64_t size) { return ((size + 15) / 16 | 1) * 16; }

// One worker's tiles. Their size does not depend on the lengths.
struct Workspace {
  // With null `memory`, this only measures `bytes`.
  Workspace(const AttentionArgs& args, const RelativeStrips& relative, std::byte* memory)
      : key_pitch(pitch_for(args.head_size())),
        value_pitch(pitch_for(args.value_size())),
        rows(std::clamp<int64_t>(kRowFloats / (args.head_size() + args.value_size()) / kRowQuantum,
                                 1, 8) *
             kRowQuantum) {
    Arena arena{memory};
    arena.take(queries, rows * key_pitch);
    arena.take(staged_queries, kMaxLanes * key_pitch);
    arena.take(keys, kWideKeyBlock * key_pitch);
    arena.take(values, kWideKeyBlock * value_pitch);
    arena.take(scores, std::max(kWideKeyBlock * kRowQuantum, kNarrowKeyBlock * rows));
    arena.take(sums, rows * value_pitch);
    for (float** array : {&max, &denominator, &rescale}) arena.take(*array, rows);
    variant = {args, relative, rows, arena};
    bytes = arena.bytes;
  }

  int64_t key_pitch;
  int64_t value_pitch;
  // The most query rows in flight.
  int64_t rows;
  int64_t bytes = 0;

  float* queries = nullptr;
  // One vector's worth of rows, on their way to being transposed.
  float* staged_queries = nullptr;
  float* keys = nullptr;
  float* values = nullptr;
  float* scores = nullptr;
  // Each row's weighted values, not yet divided by its denominator.
  float* sums = nullptr;

  // One per row.
  float* max = nullptr;
  float* denominator = nullptr;
  float* rescale = nullptr;

  VariantSpace variant;

 private:
  // Queries and sums together stay within three quarters of a 512 KiB L2 cache.
  static constexpr int64_t kRowFloats = 96 << 10;
};

}  // namespace jagged::kernels::cpu
