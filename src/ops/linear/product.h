#pragma once

#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "kernels/interface/linear/matmul.h"
#include "src/core/runtime/context_impl.h"
#include "src/ir/op.h"
#include "src/ops/gradient.h"

namespace jagged {

// x [..., K] as one matrix. `held` is x, or a copy of it if its rows are not evenly spaced.
struct RowsOf {
  explicit RowsOf(const Tensor& x);

  Tensor held;
  kernels::Matrix matrix;
};

// Fills `out` with x [..., K] times b [K, columns], as one product whatever x's dimensions.
// For use within a launch.
void multiply_rows(const Tensor& x, const kernels::Matrix& b, int64_t columns, const Tensor& out,
                   const kernels::Epilogue& epilogue, Context::Impl& context);

// [M, N]: the sum over all rows of the outer product of one of a, [..., M], and one of b, [..., N].
Tensor sum_of_outer_products(const Array& a, const Array& b, DType dtype);

// Of a call whose result's every element is a sum over the last dimension of its first input.
double product_flops(const Call& call, const Types& types);

// The weight [N, K] that kPackWeight made these panels of.
Tensor unpacked_weight(const Tensor& panels, const SymInt& outputs);

// A product has its first operand's dtype, and a float32 gradient must not be rounded.
template <class AnyTensor>
AnyTensor wide_enough(const AnyTensor& x, DType of_gradient) {
  return to(x, promote_types(x.dtype(), of_gradient));
}

}  // namespace jagged
