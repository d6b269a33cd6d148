#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/sequences.h"
#include "src/core/tensor/shape.h"
#include "src/ops/array.h"
#include "src/ops/reductions/along.h"

namespace jagged {
namespace {

template <class AnyTensor>
AnyTensor reversed_along(const AnyTensor& x, int64_t dim, Device device) {
  const SymInt size = x.size(dim);
  return index_select(x, dim, size - 1 - arange(size, DType::int64, device));
}

JaggedTensor reversed_sequences(const JaggedTensor& x) {
  const JaggedTensor packed = contiguous(with_dim_moved(x, x.ragged_dim(), 1));
  const Tensor ends = unsqueeze(to(slice(packed.offsets(), 0, 1), x.device()), 1);
  const Tensor rows = flatten(unsqueeze(packed.values(), 1), 1);
  const Array reversed = embedding(Array(ends - 1 - position_ids(packed)), rows);
  return with_dim_moved(view(reversed.jagged(), packed.sizes()), 1, x.ragged_dim());
}

}  // namespace

Tensor flip(const Tensor& x, const DimList& dims) {
  Tensor y = dims.dims.empty() ? clone(x) : x;
  for (const int64_t dim : wrap_dims("flip", x, dims.dims)) y = reversed_along(y, dim, x.device());
  return y;
}

JaggedTensor flip(const JaggedTensor& x, const DimList& dims) {
  JaggedTensor y = dims.dims.empty() ? clone(x) : x;
  for (const int64_t dim : wrap_dims("flip", x, dims.dims)) {
    y = dim == x.ragged_dim() ? reversed_sequences(y)
                              : reversed_along(y, dim, dim == 0 ? Device::cpu() : x.device());
  }
  return y;
}

}  // namespace jagged
