#pragma once

#include "src/ops/array.h"

// Putting tokens and rows back where they were taken from.
namespace jagged {

// x under the nested int of `ragged`, whose lengths the caller knows to be x's.
JaggedTensor with_lengths_of(const JaggedTensor& x, const Ragged& ragged);
// A buffer of `capacity` tokens, with x's where `places` has them, and zeros elsewhere.
Tensor placed_in_zeros(const JaggedTensor& x, const Ragged& places, const SymInt& capacity);
// A Tensor as it is. Of a batch, the packed values at the capacity of `like`, which has the same
// lengths; spare tokens are zeros.
Tensor packed_rows(const Array& x, const Array& like);
// Zeros of these sizes, to which each row of `rows` is added at its id in dimension `dim`. The ids'
// dimensions stand there in `rows`.
Tensor scattered_rows(const Shape& sizes, int64_t dim, const Array& ids, const Array& rows);
// The gradient of x, whose elements at `index` along `dim` were taken and have the gradient g. If
// that is the ragged dimension of either, it is 1.
Array scattered_elements(const Value& x, int64_t dim, const Array& index, const Array& g);

}  // namespace jagged
