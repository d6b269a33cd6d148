#include "src/ops/batching/scatter.h"

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/operand.h"

namespace jagged {

JaggedTensor with_lengths_of(const JaggedTensor& x, const Ragged& ragged) {
  return {contiguous(x).values(), ragged.packed(), x.ragged_dim()};
}

Tensor placed_in_zeros(const JaggedTensor& x, const Ragged& places, const SymInt& capacity) {
  const bool is_on_host = !places.device().is_cuda() && !x.ragged().device().is_cuda();
  if (is_on_host && is_known_packed(places) && known_equal(capacity, places.num_tokens())) {
    return contiguous(x).values();
  }
  Tensor buffer =
      zeros(with_size(x.values().sizes(), x.ragged_dim() - 1, capacity), x.dtype(), x.device());
  copy_(JaggedTensor(buffer, places, x.ragged_dim()), x);
  return buffer;
}

Tensor packed_rows(const Array& x, const Array& like) {
  if (x.batch() == nullptr) return x.dense();
  return placed_in_zeros(x.jagged(), like.jagged().ragged().packed(),
                         packed_capacity(like.jagged()));
}

Tensor scattered_rows(const Shape& sizes, int64_t dim, const Array& ids, const Array& rows) {
  const Tensor list = flatten(packed_rows(ids, ids));
  const Tensor source = reshape(packed_rows(rows, ids), with_size(sizes, dim, list.size(0)));
  return index_add(expand(zeros({}, rows.dtype(), rows.device()), sizes), dim, list, source);
}

// Scatters into the packed values, taken as one list.
Array scattered_elements(const Value& x, int64_t dim, const Array& index, const Array& g) {
  const Array whole(x);
  const Operand operand(x);
  const Shape sizes = operand.value_sizes();
  const int64_t along = operand.value_dim(dim);
  const SymInt width = product(std::span(sizes).subspan(along + 1));
  const auto counted = [&](const SymInt& end) { return arange(end, DType::int64, whole.device()); };

  // Both count rows of `width` elements.
  Tensor rows;
  Tensor gradients;
  if (whole.is_ragged_in(dim) || index.is_ragged_in(dim)) {
    const SymInt count = whole.size(0);
    const Tensor starts =
        whole.batch() == nullptr ? counted(count) * sizes[1] : packed_starts(whole.jagged());
    rows = packed_rows(index + view(starts, with_size(Shape(whole.dim(), 1), 0, count)), index);
    rows = reshape(
        rows, {product(std::span(rows.sizes()).first(index.batch() != nullptr ? 1 : 2)), width});
    gradients = packed_rows(g, index);
  } else {
    const SymInt planes = product(std::span(sizes).first(along));
    rows = reshape(packed_rows(index, whole), {planes, index.size(dim), width}) +
           view(counted(planes), {planes, 1, 1}) * sizes[along];
    gradients = packed_rows(g, whole);
  }
  // Spare tokens add zeros to row 0, which an empty list would lack.
  const Tensor list =
      scattered_rows({product(sizes) + width}, 0, rows * width + counted(width), gradients);
  const Tensor values = view(slice(list, 0, 0, product(sizes)), sizes);
  if (whole.batch() == nullptr) return values;
  return JaggedTensor(values, whole.jagged().ragged().packed(), whole.jagged().ragged_dim());
}

}  // namespace jagged
