#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/sequences.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/array.h"
#include "src/ops/reductions/along.h"
#include "src/ops/views/move_dim.h"

namespace jagged {
namespace {

Tensor backwards(const SymInt& size, Device device) {
  return size - 1 - arange(size, DType::int64, device);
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
  for (const int64_t dim : wrap_dims("flip", x, dims.dims))
    y = index_select(y, dim, backwards(y.size(dim), y.device()));
  return y;
}

JaggedTensor flip(const JaggedTensor& x, const DimList& dims) {
  JaggedTensor y = dims.dims.empty() ? clone(x) : x;
  for (const int64_t dim : wrap_dims("flip", x, dims.dims)) {
    if (dim == x.ragged_dim()) {
      y = reversed_sequences(y);
    } else if (dim == 0) {
      y = index_select(y, 0, backwards(y.size(0), y.ragged().device()),
                       {.token_bound = packed_capacity(y)});
    } else {
      y = index_select(y, dim, backwards(y.size(dim), y.device()));
    }
  }
  return y;
}

}  // namespace jagged
