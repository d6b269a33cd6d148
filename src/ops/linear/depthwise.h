#pragma once

#include "src/ops/array.h"

// A convolution reads a table [tokens, C] through windows i64[..., 3], which are the fields of a
// kernels::ConvWindow for each output.
namespace jagged {

// The table after a row of zeros.
Tensor after_zeros(const Tensor& table);
// i64[..., taps]: the rows of after_zeros(table) for the taps from `first` up to `end`.
Array rows_of_taps(const Array& windows, int64_t first, int64_t end, int64_t dilation);

// Weights f32[K, C] and a bias f32[C] give [..., C], in the table's dtype.
Array depthwise(const Tensor& table, const Array& windows, const Tensor& weights,
                const Tensor& bias, int64_t dilation);

}  // namespace jagged
