#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "jagged/ragged_dim.h"
#include "jagged/tensor.h"

// Results share memory with their input; only reshape and flatten may copy instead. A
// JaggedTensor's batch dimension stays first, and its ragged dimension stays whole.
namespace jagged {
#pragma GCC visibility push(default)

// The same elements in another shape; one size may be -1. For a JaggedTensor, the shape starts with
// the batch size and names the ragged dimension by its nested int, or by -1 in its present place.
// Where the strides allow no view, `view` throws and `reshape` copies.
Tensor view(const Tensor& x, const Shape& shape);
JaggedTensor view(const JaggedTensor& x, const Shape& shape);
Tensor reshape(const Tensor& x, const Shape& shape);
JaggedTensor reshape(const JaggedTensor& x, const Shape& shape);

// Merges dimensions start_dim to end_dim, inclusive.
Tensor flatten(const Tensor& x, Dim start_dim = 0, Dim end_dim = -1);
JaggedTensor flatten(const JaggedTensor& x, Dim start_dim, Dim end_dim = -1);

// Splits one dimension into `sizes`, of which one may be -1.
Tensor unflatten(const Tensor& x, Dim dim, const Shape& sizes);
JaggedTensor unflatten(const JaggedTensor& x, Dim dim, const Shape& sizes);

// Removes a dimension of size 1; any other size is an error.
Tensor squeeze(const Tensor& x, Dim dim);
JaggedTensor squeeze(const JaggedTensor& x, Dim dim);

// Inserts a dimension of size 1.
Tensor unsqueeze(const Tensor& x, Dim dim);
JaggedTensor unsqueeze(const JaggedTensor& x, Dim dim);

Tensor transpose(const Tensor& x, Dim dim0, Dim dim1);
JaggedTensor transpose(const JaggedTensor& x, Dim dim0, Dim dim1);

Tensor permute(const Tensor& x, const std::vector<int64_t>& dims);
JaggedTensor permute(const JaggedTensor& x, const std::vector<int64_t>& dims);

// Repeats dimensions of size 1; -1 keeps a size. A Tensor may gain leading dimensions.
Tensor expand(const Tensor& x, const Shape& shape);
JaggedTensor expand(const JaggedTensor& x, const Shape& shape);

// Python's start:stop:step along `dim`, with step > 0. Along a JaggedTensor's dimension 0 it takes
// a range of sequences; along the ragged dimension it slices each sequence, with step 1.
Tensor slice(const Tensor& x, Dim dim, const SymInt& start, const std::optional<SymInt>& stop = {},
             const SymInt& step = 1);
JaggedTensor slice(const JaggedTensor& x, Dim dim, const SymInt& start,
                   const std::optional<SymInt>& stop = {}, const SymInt& step = 1);

// As `slice`, but all `length` indices from `start` must be there, in every sequence.
Tensor narrow(const Tensor& x, Dim dim, const SymInt& start, const SymInt& length);
JaggedTensor narrow(const JaggedTensor& x, Dim dim, const SymInt& start, const SymInt& length);

// One index of a dimension, which is removed.
Tensor select(const Tensor& x, Dim dim, const SymInt& index);
JaggedTensor select(const JaggedTensor& x, Dim dim, const SymInt& index);
// x[index].
Tensor select(const JaggedTensor& x, BatchDim dim, const SymInt& index);
// A copy of one token of each sequence, all of which must have it: [B, j, ...] gives [B, ...].
Tensor select(const JaggedTensor& x, RaggedDim dim, const SymInt& index);

// Pieces of `size`, the last perhaps smaller, along any dimension but the ragged one.
std::vector<Tensor> split(const Tensor& x, const SymInt& size, Dim dim = 0);
std::vector<JaggedTensor> split(const JaggedTensor& x, const SymInt& size, Dim dim = 0);

// The same, with the least size that gives no more than `chunks` pieces.
std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, Dim dim = 0);
std::vector<JaggedTensor> chunk(const JaggedTensor& x, int64_t chunks, Dim dim = 0);

// Pieces of the given sizes, which must add up to the whole.
std::vector<Tensor> split_with_sizes(const Tensor& x, const Shape& sizes, Dim dim = 0);
std::vector<JaggedTensor> split_with_sizes(const JaggedTensor& x, const Shape& sizes, Dim dim = 0);

// x[0], x[1], ...
std::vector<Tensor> unbind(const Tensor& x);
std::vector<Tensor> unbind(const JaggedTensor& x);

// [B, L, ...] as [B, j, ...], where sequence i is lengths[i] tokens from starts[i] (by default 0).
// The rest of each row becomes a hole.
JaggedTensor narrow(const Tensor& padded, const Indices& lengths);
JaggedTensor narrow(const Tensor& padded, const Indices& starts, const Indices& lengths);

// [B, L, ...] as B sequences of length L, and back. Like narrow, these throw where the
// strides or offsets allow no view; to_dense also if the lengths differ.
JaggedTensor from_dense(const Tensor& batch);
Tensor to_dense(const JaggedTensor& x);

// x, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);
JaggedTensor stop_gradient(const JaggedTensor& x);

#pragma GCC visibility pop
}  // namespace jagged
