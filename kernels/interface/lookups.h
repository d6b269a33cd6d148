#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/interface/fault.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/offsets_rules.h"
#include "kernels/interface/segments.h"

// Kernels that read a table at places that their input decides. Results are packed and row-major.
namespace jagged::kernels {

// Each element of `index` names a row of x, in its own segment and column.
struct GatherElementsArgs {
  Segments x = {};
  Segments index = {};
  std::byte* result = nullptr;
  // Where a kernel on the host reports.
  Fault* fault = nullptr;
  // Along the features of a batch. On a GPU, the segments of its spare tokens hold any index.
  Lengths tokens = {};
  int64_t segments_per_token = 0;

  constexpr int64_t index_at(int64_t segment, int64_t row, int64_t column) const {
    return IntegerList{index.data, index.dtype}[index.offset(segment, row) + column];
  }
  constexpr Fault check(int64_t segment, int64_t row, int64_t column) const {
    const int64_t chosen = index_at(segment, row, column);
    const int64_t length = x.length_of(segment);
    if (chosen >= 0 && chosen < length) return {};
    if (x.kind == Segments::Kind::dense && index.kind == Segments::Kind::dense) {
      const int64_t position = (index.rows_before(segment) + row) * index.width + column;
      return {Problem::index_out_of_range, {position, chosen, length}};
    }
    return {Problem::id_out_of_range, {segment, row, chosen, length}};
  }
};
JAGGED_DECLARE_KERNEL(gather_elements, GatherElementsArgs);

// Both lists are contiguous, and float32 or int64.
struct BucketizeArgs {
  Strided x = {};
  // Sorted, and fewer than 2^31.
  Strided boundaries = {};
  bool right = false;
  int64_t* result = nullptr;

  // NaN passes all.
  template <class T>
  constexpr bool passes(T element, T boundary) const {
    return right ? !(boundary > element) : !(boundary >= element);
  }
};
JAGGED_DECLARE_KERNEL(bucketize, BucketizeArgs);

// The rows of a table that one output of a convolution reads: `first`, and then every `dilation`.
// Those outside its own sequence, from `begin` up to `end`, stand for zeros.
struct ConvWindow {
  int64_t first;
  int64_t begin;
  int64_t end;
};

// result[i, c] = bias[c] + the sum over k of table[row(i, k), c] * weights[k, c], in float32 and in
// that order. All are row-major.
struct DepthwiseArgs {
  Strided table = {};
  const ConvWindow* windows = nullptr;
  int64_t count = 0;
  int64_t taps = 0;
  int64_t dilation = 1;
  const float* weights = nullptr;
  const float* bias = nullptr;
  // Of the table's dtype.
  std::byte* result = nullptr;

  constexpr int64_t channels() const { return table.sizes[1]; }
  // Negative for zeros. A spare token's window holds anything.
  constexpr int64_t row(int64_t output, int64_t tap) const {
    const ConvWindow& window = windows[output];
    const auto at = static_cast<int64_t>(static_cast<uint64_t>(window.first) +
                                         static_cast<uint64_t>(tap) * dilation);
    return at >= window.begin && at < window.end && at < table.sizes[0] ? at : -1;
  }
};
JAGGED_DECLARE_KERNEL(depthwise, DepthwiseArgs);

}  // namespace jagged::kernels
