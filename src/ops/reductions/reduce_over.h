#pragma once

#include <functional>
#include <string_view>

#include "jagged/dim_list.h"
#include "src/core/tensor/shape.h"
#include "src/ops/array.h"

// A reduction is written for one dimension. This gives it all the others of reductions.h.
namespace jagged {

// Along a feature dimension or the ragged one, which stays with size 1.
using Reducer = std::function<Array(const Array& x, int64_t dim)>;

// The dimensions are first merged into one, so the reducer runs once.
Array reduce_over(std::string_view operation, const Array& x, const Dims& dims, bool keepdim,
                  const Reducer& reducer);
Tensor reduce_all(std::string_view operation, const Array& x, const Reducer& reducer);

// A caller's dimensions, checked to give the kind of tensor that its overload returns.
inline const Dims& dims_of(std::string_view /*operation*/, const Tensor& /*x*/,
                           const DimList& list) {
  return list.dims;
}
const Dims& dims_of(std::string_view operation, const JaggedTensor& x, const DimList& list);
Dims dims_of(std::string_view operation, const JaggedTensor& x, const SequenceDims& list);

// How many elements a reducer takes: i64, in a shape that broadcasts against its result.
Tensor count_along(const Array& x, int64_t dim);

}  // namespace jagged

// The overloads that take dimensions, from a function reduce(x, dims, options) on Arrays.
#define JAGGED_DEFINE_REDUCTION_OVER(name, Options, reduce)                               \
  Tensor name(const Tensor& x, const DimList& dims, const Options& options) {             \
    return reduce(x, dims_of(#name, x, dims), options).dense();                           \
  }                                                                                       \
  JaggedTensor name(const JaggedTensor& x, const DimList& dims, const Options& options) { \
    return reduce(x, dims_of(#name, x, dims), options).jagged();                          \
  }                                                                                       \
  Tensor name(const JaggedTensor& x, const SequenceDims& dims, const Options& options) {  \
    return reduce(x, dims_of(#name, x, dims), options).dense();                           \
  }
