#pragma once

#include <concepts>

#include "jagged/detail/elementwise.h"
#include "jagged/dim_list.h"
#include "jagged/jagged_tensor.h"
#include "jagged/sym_int.h"
#include "jagged/tensor.h"

// For x of [B, j, D]:
//   sum(x)                           all elements, as a Tensor of no dimensions
//   sum(x, -1)                       a feature dimension, or a list, as a JaggedTensor [B, j]
//   sum(x, kRaggedDim)               each sequence, as a Tensor [B, D]
//   sum(x, {kBatchDim, kRaggedDim})  all tokens, as a Tensor [D]
//   sum(x, kBatchDim)                the tokens at each position, as a Tensor [longest, D]
namespace jagged {
#pragma GCC visibility push(default)

struct ReduceOptions {
  // Whether the dimension stays, with size 1, so that the result broadcasts against the input.
  bool keepdim = false;
};

// Integers and bools give i64, which wraps around. The sum of nothing is 0.
Tensor sum(const Tensor& x);
Tensor sum(const JaggedTensor& x);
Tensor sum(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor sum(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor sum(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// For floats. The mean of nothing is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const JaggedTensor& x);
Tensor mean(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor mean(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor mean(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// NaN if any element is. Of nothing: -inf, or the dtype's lowest value.
Tensor max(const Tensor& x);
Tensor max(const JaggedTensor& x);
Tensor max(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor max(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor max(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// NaN if any element is. Of nothing: +inf, or the dtype's highest value.
Tensor min(const Tensor& x);
Tensor min(const JaggedTensor& x);
Tensor min(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor min(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor min(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// As maximum and minimum.
template <detail::AnyTensor A, detail::AnyTensor B>
auto max(const A& a, const B& b) {
  return detail::elementwise(detail::Elementwise::maximum, a, b);
}
template <detail::AnyTensor A, detail::AnyTensor B>
auto min(const A& a, const B& b) {
  return detail::elementwise(detail::Elementwise::minimum, a, b);
}

// So that the compiler's message shows the function that was meant.
template <detail::AnyTensor T, std::floating_point Number>
void max(const T&, Number) = delete;  // For the larger of two, call maximum.
template <detail::AnyTensor T, std::floating_point Number>
void min(const T&, Number) = delete;  // For the smaller of two, call minimum.

// In sum's dtype. The product of nothing is 1.
Tensor prod(const Tensor& x);
Tensor prod(const JaggedTensor& x);
Tensor prod(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor prod(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor prod(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// Whether any element is not 0. Of nothing: false.
Tensor any(const Tensor& x);
Tensor any(const JaggedTensor& x);
Tensor any(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor any(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor any(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// Whether all are. Of nothing: true.
Tensor all(const Tensor& x);
Tensor all(const JaggedTensor& x);
Tensor all(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor all(const JaggedTensor& x, const DimList& dims, const ReduceOptions& options = {});
Tensor all(const JaggedTensor& x, const SequenceDims& dims, const ReduceOptions& options = {});

// log(sum(exp(x))), without its overflow. Integers and bools give f32. Of nothing: -inf.
Tensor logsumexp(const Tensor& x);
Tensor logsumexp(const JaggedTensor& x);
Tensor logsumexp(const Tensor& x, const DimList& dims, const ReduceOptions& options = {});
JaggedTensor logsumexp(const JaggedTensor& x, const DimList& dims,
                       const ReduceOptions& options = {});
Tensor logsumexp(const JaggedTensor& x, const SequenceDims& dims,
                 const ReduceOptions& options = {});

struct VarianceOptions {
  // The sum of the n squared deviations is divided by n - correction, or by 0 if that is less.
  double correction = 1;
  bool keepdim = false;
};

// For floats.
Tensor var(const Tensor& x);
Tensor var(const JaggedTensor& x);
Tensor var(const Tensor& x, const DimList& dims, const VarianceOptions& options = {});
JaggedTensor var(const JaggedTensor& x, const DimList& dims, const VarianceOptions& options = {});
Tensor var(const JaggedTensor& x, const SequenceDims& dims, const VarianceOptions& options = {});

// Its square root.
Tensor std(const Tensor& x);
Tensor std(const JaggedTensor& x);
Tensor std(const Tensor& x, const DimList& dims, const VarianceOptions& options = {});
JaggedTensor std(const JaggedTensor& x, const DimList& dims, const VarianceOptions& options = {});
Tensor std(const JaggedTensor& x, const SequenceDims& dims, const VarianceOptions& options = {});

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

// Running sums, in sum's dtype. Here and below, an integer may name the ragged dimension too.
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

struct SortOptions {
  bool descending = false;
};

// All elements in order, and where each was. Ties keep their order, and NaN is the largest.
TopK<Tensor> sort(const Tensor& x, Dim dim = -1, const SortOptions& options = {});
TopK<JaggedTensor> sort(const JaggedTensor& x, Dim dim = -1, const SortOptions& options = {});
TopK<JaggedTensor> sort(const JaggedTensor& x, RaggedDim dim, const SortOptions& options = {});

// sort(x).indices.
Tensor argsort(const Tensor& x, Dim dim = -1, const SortOptions& options = {});
JaggedTensor argsort(const JaggedTensor& x, Dim dim = -1, const SortOptions& options = {});
JaggedTensor argsort(const JaggedTensor& x, RaggedDim dim, const SortOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
