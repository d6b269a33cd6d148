#include "src/ops/linear/product.h"

#include "jagged/copy.h"
#include "jagged/linear.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

// From one row to the next, if that is the same throughout.
std::optional<int64_t> row_stride(const Tensor::Impl& x) {
  std::optional<int64_t> stride;
  int64_t rows = 1;
  for (int64_t dim = std::ssize(x.sizes) - 2; dim >= 0; --dim) {
    if (x.sizes[dim] == 1) continue;
    if (!stride) stride = x.strides[dim];
    if (x.strides[dim] != *stride * rows) return std::nullopt;
    rows *= x.sizes[dim].value();
  }
  return stride.value_or(0);
}

}  // namespace

Tensor sum_of_outer_products(const Array& a, const Array& b, DType dtype) {
  const auto as_matrix = [&](const Array& x) {
    Tensor values = packed_rows(x, a);
    if (values.dim() == 2) return values;
    return reshape(values,
                   {product(std::span(values.sizes()).first(values.dim() - 1)), x.size(-1)});
  };
  return matmul(transpose(wide_enough(as_matrix(a), dtype), 0, 1), as_matrix(b));
}

double product_flops(const Call& call, const Types& types) {
  double flops = 2 * static_cast<double>(estimate(values_of(call.inputs[0]).sizes().back()));
  for (const SymInt& size : values_type(types[0]).sizes)
    flops *= static_cast<double>(estimate(size));
  return flops;
}

RowsOf::RowsOf(const Tensor& x) : held(x) {
  const int64_t depth = x.sizes().back().value();
  const std::optional<int64_t> stride = depth == 0 ? 0 : row_stride(detail::Access::impl(x));
  if (!stride) held = clone(x);
  const Tensor::Impl& own = detail::Access::impl(held);
  matrix = {own.data, own.dtype, stride.value_or(depth), own.strides[own.sizes.size() - 1]};
}

void multiply_rows(const Tensor& x, const kernels::Matrix& b, int64_t columns, const Tensor& out,
                   const kernels::Epilogue& epilogue, Context::Impl& context) {
  const kernels::Strided result = strided(out);
  if (result.numel() == 0) return;
  const RowsOf a(x);
  context.launch(kernels::MatmulArgs{{.rows = result.numel() / columns,
                                      .depth = x.sizes().back().value(),
                                      .columns = columns,
                                      .a = a.matrix,
                                      .b = b,
                                      .out = {result.data, result.dtype, columns, 1}},
                                     epilogue});
}

}  // namespace jagged
