#pragma once

#include <concepts>

#include "jagged/detail/elementwise.h"
#include "jagged/jagged_tensor.h"
#include "jagged/ragged_dim.h"
#include "jagged/sym_int.h"
#include "jagged/tensor.h"

// Each reduction has three forms. For x of [B, j, D]:
//   sum(x)              all elements, as a Tensor of no dimensions
//   sum(x, -1)          a feature dimension, as a JaggedTensor [B, j]
//   sum(x, kRaggedDim)  each sequence, as a Tensor [B, D]
namespace jagged {
#pragma GCC visibility push(default)

struct ReduceOptions {
  // Whether the dimension stays, with size 1, so that the result broadcasts against the input.
  bool keepdim = false;
};

// Integers and bools give i64, which wraps around. The sum of nothing is 0.
Tensor sum(const Tensor& x);
Tensor sum(const JaggedTensor& x);
Tensor sum(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor sum(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor sum(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// For floats. The mean of nothing is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const JaggedTensor& x);
Tensor mean(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor mean(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor mean(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// NaN if any element is. Of nothing: -inf, or the dtype's lowest value.
Tensor max(const Tensor& x);
Tensor max(const JaggedTensor& x);
Tensor max(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor max(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor max(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// NaN if any element is. Of nothing: +inf, or the dtype's highest value.
Tensor min(const Tensor& x);
Tensor min(const JaggedTensor& x);
Tensor min(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor min(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor min(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// So that the compiler's message shows the function that was meant.
template <detail::AnyTensor T, class Other>
requires std::floating_point<Other> || detail::AnyTensor<Other>
void max(const T&, const Other&) = delete;  // For the larger of two, call maximum.
template <detail::AnyTensor T, class Other>
requires std::floating_point<Other> || detail::AnyTensor<Other>
void min(const T&, const Other&) = delete;  // For the smaller of two, call minimum.

// The i64 index of the first maximum, or of the first NaN. Of nothing: -1. Over all elements of a
// batch, it counts through x[0] in row-major order, then x[1], and so on.
Tensor argmax(const Tensor& x);
Tensor argmax(const JaggedTensor& x);
Tensor argmax(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor argmax(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor argmax(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// The same for the minimum.
Tensor argmin(const Tensor& x);
Tensor argmin(const JaggedTensor& x);
Tensor argmin(const Tensor& x, Dim dim, const ReduceOptions& options = {});
JaggedTensor argmin(const JaggedTensor& x, Dim dim, const ReduceOptions& options = {});
Tensor argmin(const JaggedTensor& x, RaggedDim dim, const ReduceOptions& options = {});

// Running sums, in sum's dtype. Here and in topk, an integer may name the ragged dimension too.
Tensor cumsum(const Tensor& x, Dim dim);
JaggedTensor cumsum(const JaggedTensor& x, Dim dim);
JaggedTensor cumsum(const JaggedTensor& x, RaggedDim dim);

struct TopKOptions {
  // If false, the smallest come first.
  bool largest = true;
};

template <class AnyTensor>
struct TopK {
  AnyTensor values;
  // i64 positions along the dimension.
  AnyTensor indices;
};

// The k largest, in order. Ties go to the lower index, and NaN is larger than any number. A
// sequence shorter than k gives all that it has.
TopK<Tensor> topk(const Tensor& x, const SymInt& k, Dim dim = -1, const TopKOptions& options = {});
TopK<JaggedTensor> topk(const JaggedTensor& x, const SymInt& k, Dim dim = -1,
                        const TopKOptions& options = {});
TopK<JaggedTensor> topk(const JaggedTensor& x, const SymInt& k, RaggedDim dim,
                        const TopKOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
