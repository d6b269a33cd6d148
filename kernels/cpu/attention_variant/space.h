#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/attention_variant/relative_strips.h"
#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

// A multiple of the rows in a tile, on every SIMD target.
inline constexpr int64_t kRowQuantum = 48;
// The most keys whose scores are made into logits at once.
inline constexpr int64_t kMaxBlockKeys = 128;

// Cuts a worker's memory into arrays. With null `memory`, it only measures `bytes`.
struct Arena {
  template <class T>
  void take(T*& array, int64_t count) {
    if (memory != nullptr) array = reinterpret_cast<T*>(memory + bytes);
    bytes += (count * static_cast<int64_t>(sizeof(T)) + 63) / 64 * 64;
  }

  std::byte* memory;
  int64_t bytes = 0;
};

// The keys of one vector of rows.
struct SeenKeys {
  // No row sees a key outside it.
  Span by_any;
  // Every row sees these, if not only these.
  Span by_all;
};

// What a worker needs to apply the variant to its rows in flight.
struct VariantSpace {
  VariantSpace() = default;
  VariantSpace(const AttentionArgs& args, const RelativeStrips& relative, int64_t rows,
               Arena& arena)
      : relative(&relative) {
    const AttentionVariant& variant = args.variant;
    for (int64_t** array : {&token, &head}) arena.take(*array, rows);
    if (variant.key_ranges) {
      arena.take(ranges,
                 std::min(rows, args.query_lengths.length_bound) * variant.key_ranges->per_query());
      arena.take(ends, rows);
      arena.take(seen, rows);
    }
    if (variant.bias) {
      for (float** array : {&bias_rows, &bias_columns})
        arena.take(*array, kMaxLanes * kMaxBlockKeys);
    }
  }

  const RelativeStrips* relative = nullptr;

  // One per row.
  int64_t* token = nullptr;
  int64_t* head = nullptr;
  int64_t* ends = nullptr;
  // For each token in flight, its ranges within its window: in order, apart, and then empty ones.
  Span* ranges = nullptr;
  // One per vector of rows.
  SeenKeys* seen = nullptr;

  // The bias of one vector of rows, as [row][key] and as [key][row].
  float* bias_rows = nullptr;
  float* bias_columns = nullptr;
};

}  // namespace jagged::kernels::cpu
