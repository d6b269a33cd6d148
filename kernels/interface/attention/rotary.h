#pragma once

#include <optional>

#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

inline constexpr int64_t kMaxRotatedPairs = 512;

// `source` and `destination` are [tokens, heads, 2 * pairs], of one float dtype. The destination's
// features are adjacent.
struct RotaryArgs {
  Lengths lengths;
  Tokens source;
  Tokens destination;
  // f32[sequences, pairs].
  Strided frequencies;
  // [tokens], int32 or int64.
  std::optional<Tokens> positions = {};
  bool pairs_adjacent = false;
  float scale = 1;

  constexpr int64_t heads() const { return source.rows.sizes[1]; }
  constexpr int64_t pairs() const { return frequencies.sizes[1]; }

  constexpr float position(int64_t sequence, int64_t token) const {
    if (!positions) return static_cast<float>(token);
    const void* data = positions->rows.data;
    const int64_t at = positions->offset(sequence, token);
    return IndexDTypes::visit(positions->rows.dtype, [&]<class T>(T) {
      return static_cast<float>(static_cast<const T*>(data)[at]);
    });
  }
  constexpr const float* frequency(int64_t sequence, int64_t pair) const {
    const void* data = frequencies.data;
    return static_cast<const float*>(data) + sequence * frequencies.strides[0] +
           pair * frequencies.strides[1];
  }
};
JAGGED_DECLARE_KERNEL(rotary, RotaryArgs);

}  // namespace jagged::kernels
