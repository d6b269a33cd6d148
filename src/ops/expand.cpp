#include "src/ops/expand.h"

#include <algorithm>

#include "jagged/views.h"
#include "src/core/op.h"
#include "src/core/shape.h"
#include "src/core/tensor_impl.h"

namespace jagged {
namespace {

Types expand_type(const Call& call) {
  const Tensor& x = call.tensor(0);
  Shape sizes = call.shape(1);
  if (!is_expandable(x.sizes(), sizes)) {
    fail(call.name, "{} does not expand to {}; only sizes of 1 can grow", x, sizes);
  }
  const std::span kept = std::span(sizes).last(x.dim());
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (kept[dim] == -1) kept[dim] = x.size(dim);
  }
  check_sizes(call.name, sizes);
  return {TensorType{x.dtype(), std::move(sizes)}};
}

Values derive_expand(const Call& call, const Types& types) {
  const Tensor& x = call.tensor(0);
  const Shape& sizes = std::get<TensorType>(types[0]).sizes;
  const int64_t added = std::ssize(sizes) - x.dim();
  kernels::Extents strides = {};
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (sizes[added + dim] == x.size(dim)) strides[added + dim] = x.strides()[dim];
  }
  return {view_of(x, sizes, strides)};
}

constexpr Op kExpand{"expand", expand_type, derive_expand};

}  // namespace

bool is_expandable(const Shape& sizes, const Shape& shape) {
  return sizes.size() <= shape.size() && std::equal(sizes.rbegin(), sizes.rend(), shape.rbegin(),
                                                    [](const SymInt& from, const SymInt& to) {
                                                      return to == -1 || to == from ||
                                                             (from == 1 && !to.is_nested());
                                                    });
}

Tensor expand(const Tensor& x, const Shape& shape) {
  return apply<Tensor>(kExpand, with_shape({x}, shape));
}

JaggedTensor expand(const JaggedTensor& x, const Shape& shape) {
  if (std::ssize(shape) != x.dim() || !is_expandable(x.sizes(), shape) ||
      (shape[0] != -1 && shape[0] != x.size(0))) {
    fail("expand", "{} does not expand to {}; only dense sizes of 1 can grow", x, shape);
  }
  const Shape sizes = with_size(splice(shape, 0, 1, {}), x.ragged_dim() - 1, -1);
  return {expand(x.values(), sizes), x.ragged(), x.ragged_dim()};
}

}  // namespace jagged
