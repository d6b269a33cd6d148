#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/reductions/segments.h"

// The kernels that work along one dimension. Their results are packed and row-major.
namespace jagged::kernels {

enum class Reduction : uint8_t { sum, mean, prod, max, min, argmax, argmin };

constexpr bool is_sum(Reduction r) { return r == Reduction::sum || r == Reduction::mean; }
constexpr bool gives_index(Reduction r) { return r == Reduction::argmax || r == Reduction::argmin; }
constexpr bool seeks_largest(Reduction r) { return r == Reduction::max || r == Reduction::argmax; }

constexpr DType result_dtype(Reduction reduction, DType input) {
  const bool accumulates = is_sum(reduction) || reduction == Reduction::prod;
  return gives_index(reduction) || (accumulates && !is_floating_point(input)) ? DType::int64
                                                                              : input;
}

struct ReduceArgs {
  Reduction reduction = Reduction::sum;
  Segments x = {};
  // [count, width], of result_dtype.
  std::byte* result = nullptr;
};
JAGGED_DECLARE_KERNEL(reduce, ReduceArgs);

struct CumsumArgs {
  Segments x = {};
  // Of a sum's result_dtype.
  std::byte* result = nullptr;
};
JAGGED_DECLARE_KERNEL(cumsum, CumsumArgs);

enum class Rescaling : uint8_t { softmax, log_softmax, normalize };

struct RescaleArgs {
  Rescaling rescaling = Rescaling::softmax;
  Segments x = {};
  std::byte* result = nullptr;
  double eps = 0;
};
JAGGED_DECLARE_KERNEL(rescale, RescaleArgs);

// `x` is dense, with a width of 1.
struct LayerNormArgs {
  Segments x = {};
  std::byte* result = nullptr;
  // [x.length]
  std::optional<Strided> weight = {};
  std::optional<Strided> bias = {};
  double eps = 0;
  // False for rms_norm, which takes the mean to be 0.
  bool centers = true;
  // If there is one, it is added to x first, in float32. It is laid out as the result is.
  const std::byte* residual = nullptr;
  // If there is one, it gets that sum, laid out alike, and the norm is of the sum as rounded there.
  std::byte* sum = nullptr;
};
JAGGED_DECLARE_KERNEL(layer_norm, LayerNormArgs);

// Each segment gives min(k, its length) rows.
struct TopKArgs {
  Segments x = {};
  int64_t k = 0;
  bool largest = true;
  std::byte* values = nullptr;
  int64_t* indices = nullptr;
  // Those of the results, if x is sequences.
  const int64_t* packed_offsets = nullptr;

  // In elements.
  constexpr int64_t result_offset(int64_t segment, int64_t rank) const {
    return ((packed_offsets == nullptr ? segment * k : packed_offsets[segment]) + rank) * x.width;
  }
};
JAGGED_DECLARE_KERNEL(topk, TopKArgs);

}  // namespace jagged::kernels
