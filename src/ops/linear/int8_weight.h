#pragma once

#include "src/ops/array.h"

// An int8 weight's elements, q, in the two layouts of kernels/interface/linear/int8_linear.h:
// plain, which has two dimensions, and in panels.
namespace jagged {

inline bool reads_panels(Device device) { return !device.is_cuda(); }

// q itself, if it has that layout already. Not for traces.
Tensor int8_in_layout(const Tensor& q, bool in_panels);

// Throws unless these are the parts of a weight with so many inputs.
void check_int8_weight(std::string_view operation, const Tensor& q, const Tensor& scales,
                       const SymInt& inputs);

// Plain rows of q, [..., padded inputs], and their scales, [..., 1], to f32[..., inputs].
Array dequantized_rows(const Array& rows, const Array& scales, const SymInt& inputs);

}  // namespace jagged
