#pragma once

#include "jagged/device.h"
#include "jagged/dtype.h"
#include "jagged/jagged_tensor.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// A row-major copy without holes.
Tensor clone(const Tensor& x);
JaggedTensor clone(const JaggedTensor& x);

// The same, but it shares x's memory where that is already in order.
Tensor contiguous(const Tensor& x);
JaggedTensor contiguous(const JaggedTensor& x);

// Converts to `dtype`, or returns x if it has it. To a float: rounds to nearest even, and keeps NaN
// and infinities. To an integer: rounds toward zero and saturates, with NaN as 0. To bool: x != 0.
Tensor to(const Tensor& x, DType dtype);
JaggedTensor to(const JaggedTensor& x, DType dtype);

// A packed copy on `device`, with the same nested int, or x if it is there. A move to the CPU waits
// for the stream.
Tensor to(const Tensor& x, Device device);
JaggedTensor to(const JaggedTensor& x, Device device);

// Writes `source` into `destination`, converting as `to` does and broadcasting dense dimensions.
// The two may overlap. The destination's holes are left as they are.
void copy_(const Tensor& destination, const Tensor& source);
void copy_(const JaggedTensor& destination, const JaggedTensor& source);

#pragma GCC visibility pop
}  // namespace jagged
