#include <algorithm>
#include <numeric>

#include "jagged/views.h"
#include "src/core/op.h"
#include "src/core/shape.h"
#include "src/core/tensor_impl.h"

namespace jagged {
namespace {

using Dims = std::vector<int64_t>;

Types permute_type(const Call& call) {
  const Tensor& x = call.tensor(0);
  Shape sizes;
  sizes.reserve(x.dim());
  for (const int64_t dim : call.attribute<Dims>("dims")) sizes.push_back(x.size(dim));
  return {TensorType{x.dtype(), std::move(sizes)}};
}

Values derive_permute(const Call& call, const Types& types) {
  const Tensor& x = call.tensor(0);
  kernels::Extents strides = {};
  std::ranges::transform(call.attribute<Dims>("dims"), strides.begin(),
                         [&](int64_t dim) { return x.strides()[dim]; });
  return {view_of(x, std::get<TensorType>(types[0]).sizes, strides)};
}

constexpr Op kPermute{"permute", permute_type, derive_permute};

template <class AnyTensor>
Dims identity(const AnyTensor& x) {
  Dims dims(x.dim());
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

template <class AnyTensor>
Dims checked_order(const AnyTensor& x, const Dims& dims) {
  Dims order = dims;
  for (int64_t& dim : order) dim = wrap_dim("permute", x, dim);
  if (!std::ranges::is_permutation(order, identity(x))) {
    fail("permute", "{} does not name each dimension of {} once", Shape(dims.begin(), dims.end()),
         x);
  }
  return order;
}

template <class AnyTensor>
Dims swapped_order(const AnyTensor& x, int64_t dim0, int64_t dim1) {
  Dims order = identity(x);
  std::swap(order[wrap_dim("transpose", x, dim0)], order[wrap_dim("transpose", x, dim1)]);
  return order;
}

Tensor reorder(const Tensor& x, Dims order) {
  return apply<Tensor>(kPermute, {x}, {{"dims", std::move(order)}});
}

JaggedTensor reorder(std::string_view operation, const JaggedTensor& x, Dims order) {
  if (order[0] != 0) fail(operation, "the batch dimension of {} must stay first", x);
  const int64_t ragged_dim = std::ranges::find(order, x.ragged_dim()) - order.begin();
  order.erase(order.begin());
  for (int64_t& dim : order) --dim;
  return {reorder(x.values(), std::move(order)), x.ragged(), ragged_dim};
}

}  // namespace

Tensor permute(const Tensor& x, const Dims& dims) { return reorder(x, checked_order(x, dims)); }

JaggedTensor permute(const JaggedTensor& x, const Dims& dims) {
  return reorder("permute", x, checked_order(x, dims));
}

Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) {
  return reorder(x, swapped_order(x, dim0, dim1));
}

JaggedTensor transpose(const JaggedTensor& x, int64_t dim0, int64_t dim1) {
  return reorder("transpose", x, swapped_order(x, dim0, dim1));
}

}  // namespace jagged
