#include "src/ops/views/expand.h"

#include <algorithm>

#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/op.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

// A batch's shape comes with -1 for its first and its ragged size.
Types expand_type(const Call& call) {
  const Operand operand(call.inputs[0]);
  const Tensor& x = operand.values();
  Shape sizes = call.shape(operand.batch() != nullptr ? 2 : 1);
  if (!is_expandable(x.sizes(), sizes)) {
    fail(call.name, "{} does not expand to {}; only sizes of 1 can grow", x, sizes);
  }
  const std::span kept = std::span(sizes).last(x.dim());
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (kept[dim] == -1) kept[dim] = x.size(dim);
  }
  check_sizes(call.name, sizes);
  return {operand.view(std::move(sizes))};
}

Values view_expanded(const Call& call, const Types& types) {
  const Tensor& x = values_of(call.inputs[0]);
  const Shape& sizes = values_type(types[0]).sizes;
  const int64_t added = std::ssize(sizes) - x.dim();
  kernels::Extents strides = {};
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (sizes[added + dim] == x.size(dim)) strides[added + dim] = x.strides()[dim];
  }
  return view_result(call, types[0], strides);
}

}  // namespace

constexpr Op kExpand = {
    .name = "expand",
    .inputs = {in::array("x"), in::size("sizes").repeated()},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = expand_type,
    .try_view = view_expanded,
    .gradient = pass_gradient,
    .vmap = vmap_expand,
};

bool is_expandable(const Shape& sizes, const Shape& shape) {
  return sizes.size() <= shape.size() && std::equal(sizes.rbegin(), sizes.rend(), shape.rbegin(),
                                                    [](const SymInt& from, const SymInt& to) {
                                                      if (to.is_nested()) return from == to;
                                                      return to == -1 || broadcasts_to(from, to);
                                                    });
}

Tensor expand(const Tensor& x, const Shape& shape) {
  return apply<Tensor>(kExpand, with_shape({x}, shape));
}

JaggedTensor expand(const JaggedTensor& x, const Shape& shape) {
  const Checks checks("expand");
  if (std::ssize(shape) != x.dim() || !is_expandable(x.sizes(), shape) ||
      (shape[0] != -1 && shape[0] != x.size(0))) {
    fail("expand", "{} does not expand to {}; only dense sizes of 1 can grow", x, shape);
  }
  const Shape sizes = with_size(with_size(shape, 0, -1), x.ragged_dim(), -1);
  return apply<JaggedTensor>(kExpand, with_shape({x}, sizes));
}

}  // namespace jagged
