#pragma once

#include "src/ops/array.h"

// A convolution reads windows: for each output, the numbers of K rows of a table [tokens, C], with
// -1 for the padding.
namespace jagged {

// The table after a row of zeros, which windows + 1 then index.
Tensor after_zeros(const Tensor& table);

// Windows i64[..., K], weights f32[K, C] and a bias f32[C] give [..., C], in the table's dtype.
Array depthwise(const Tensor& table, const Array& windows, const Tensor& weights,
                const Tensor& bias);

}  // namespace jagged
