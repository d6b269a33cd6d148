#pragma once

#include <optional>
#include <vector>

#include "jagged/elementwise.h"
#include "jagged/embedding.h"
#include "jagged/linear.h"
#include "jagged/nested_tensor.h"
#include "jagged/normalization.h"
#include "jagged/padding.h"
#include "jagged/reductions.h"

// The operations on a NestedTensor, besides those of elementwise.h. Each means what it does for a
// JaggedTensor, unless a comment says more. A result that has lost all levels but one is still a
// NestedTensor, whose jagged() gives the batch.
namespace jagged {
#pragma GCC visibility push(default)

// Copies entries [n, j, ...] into one [B, j0, j1, ...].
NestedTensor nested_tensor(const std::vector<JaggedTensor>& entries);
NestedTensor nested_tensor(const std::vector<NestedTensor>& entries);

struct NestedPaddingOptions {
  Scalar pad_value = 0;
  // The padded width of each level; by default that of its longest list.
  std::optional<Shape> lengths = {};
  // These two hold on every level.
  Side side = Side::right;
  bool truncate = false;
};

// Copies [B, j0, j1, ...] to [B, L0, L1, ...].
Tensor to_padded(const NestedTensor& x, const NestedPaddingOptions& options = {});

// Back, given the lengths of each level, outermost first: as a packed copy, or as a view in which
// the padding on the right becomes holes.
NestedTensor nested_from_padded(const Tensor& padded, const std::vector<Ragged>& levels,
                                const FromPaddedOptions& options = {});
NestedTensor nested_narrow(const Tensor& padded, const std::vector<Ragged>& levels);

// Selecting and joining. `slice`, `select`, `cat` and `flip` take any dimension, and the others any
// that is not ragged.
NestedTensor slice(const NestedTensor& x, Dim dim, const SymInt& start,
                   const std::optional<SymInt>& stop = {}, const SymInt& step = 1);
NestedTensor select(const NestedTensor& x, Dim dim, const SymInt& index);
NestedTensor index_select(const NestedTensor& x, Dim dim, const Indices& indices);
NestedTensor cat(const std::vector<NestedTensor>& parts, Dim dim = 0);
NestedTensor stack(const std::vector<NestedTensor>& parts, Dim dim);
NestedTensor flip(const NestedTensor& x, const DimList& dims);

// Views of the feature dimensions. A shape starts with x's batch size and nested ints, for any of
// which -1 may stand.
NestedTensor view(const NestedTensor& x, const Shape& shape);
NestedTensor reshape(const NestedTensor& x, const Shape& shape);
NestedTensor expand(const NestedTensor& x, const Shape& shape);
NestedTensor flatten(const NestedTensor& x, Dim start_dim, Dim end_dim = -1);
NestedTensor unflatten(const NestedTensor& x, Dim dim, const Shape& sizes);
NestedTensor squeeze(const NestedTensor& x, Dim dim);
NestedTensor unsqueeze(const NestedTensor& x, Dim dim);
NestedTensor transpose(const NestedTensor& x, Dim dim0, Dim dim1);
NestedTensor stop_gradient(const NestedTensor& x);

NestedTensor clone(const NestedTensor& x);
NestedTensor contiguous(const NestedTensor& x);
NestedTensor to(const NestedTensor& x, DType dtype);
NestedTensor to(const NestedTensor& x, Device device);
void copy_(const NestedTensor& destination, const NestedTensor& source);

NestedTensor empty_like(const NestedTensor& x, std::optional<DType> dtype = {});
NestedTensor zeros_like(const NestedTensor& x, std::optional<DType> dtype = {});
NestedTensor ones_like(const NestedTensor& x, std::optional<DType> dtype = {});
NestedTensor full_like(const NestedTensor& x, const Scalar& value, std::optional<DType> dtype = {});

NestedTensor nan_to_num(const NestedTensor& x, const NanToNumOptions& options = {});
NestedTensor masked_fill(const NestedTensor& x, const NestedTensor& mask, const Scalar& value);
NestedTensor bucketize(const NestedTensor& x, const Tensor& boundaries,
                       const BucketizeOptions& options = {});

NestedTensor layer_norm(const NestedTensor& x, const std::optional<Tensor>& weight = {},
                        const std::optional<Tensor>& bias = {}, const NormOptions& options = {});
NestedTensor rms_norm(const NestedTensor& x, const std::optional<Tensor>& weight = {},
                      const NormOptions& options = {});

NestedTensor linear(const NestedTensor& x, const Tensor& weight,
                    const std::optional<Tensor>& bias = {}, const LinearOptions& options = {});
NestedTensor linear(const NestedTensor& x, const PackedWeight& weight,
                    const std::optional<Tensor>& bias = {}, const LinearOptions& options = {});
// By one matrix [K, N] or vector [K].
NestedTensor matmul(const NestedTensor& a, const Tensor& b);

NestedTensor embedding(const NestedTensor& ids, const Tensor& table,
                       const EmbeddingOptions& options = {});
NestedTensor embedding(const NestedTensor& ids, const PackedWeight& table);

// As in EmbeddingBagOptions.
struct NestedBagOptions {
  BagMode mode = BagMode::mean;
  std::optional<NestedTensor> per_sample_weights = {};
  std::optional<int64_t> padding_idx = {};
};

// The bags are the last level: [B, j0, j1] gives [B, j0, D].
NestedTensor embedding_bag(const NestedTensor& ids, const Tensor& table,
                           const NestedBagOptions& options = {});

// These take any dimensions but the first, with at most one level among them, which reducing
// removes. Along an outer level, the lists of a group are lined up at their starts, as padding
// would: the sum of [[1, 2], [10]] along dimension 1 is [11, 2]. There, keepdim is an error.
NestedTensor sum(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor mean(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor max(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor min(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor prod(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor any(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor all(const NestedTensor& x, const DimList& dims, const ReduceOptions& options = {});
NestedTensor logsumexp(const NestedTensor& x, const DimList& dims,
                       const ReduceOptions& options = {});
NestedTensor var(const NestedTensor& x, const DimList& dims, const VarianceOptions& options = {});
NestedTensor std(const NestedTensor& x, const DimList& dims, const VarianceOptions& options = {});
NestedTensor argmax(const NestedTensor& x, Dim dim, const ReduceOptions& options = {});
NestedTensor argmin(const NestedTensor& x, Dim dim, const ReduceOptions& options = {});
NestedTensor cumsum(const NestedTensor& x, Dim dim);
NestedTensor softmax(const NestedTensor& x, Dim dim);
NestedTensor log_softmax(const NestedTensor& x, Dim dim);
NestedTensor normalize(const NestedTensor& x, const NormalizeOptions& options = {});

// Of all elements.
Tensor sum(const NestedTensor& x);
Tensor mean(const NestedTensor& x);
Tensor max(const NestedTensor& x);
Tensor min(const NestedTensor& x);
Tensor prod(const NestedTensor& x);
Tensor any(const NestedTensor& x);
Tensor all(const NestedTensor& x);
Tensor logsumexp(const NestedTensor& x);
Tensor var(const NestedTensor& x);
Tensor std(const NestedTensor& x);
Tensor argmax(const NestedTensor& x);
Tensor argmin(const NestedTensor& x);

// Each query's product with each key of its sequence: [B, j_q, H, D] and [B, j_k, H, D] give scores
// [B, j_q, j_k, H], in q's dtype. H may be left out. Lengths on a GPU are fetched.
NestedTensor pairwise_matmul(const JaggedTensor& q, const JaggedTensor& k);

// Each query's sum of values, weighted by its scores: [B, j_q, j_k, H] and [B, j_k, H, D] give
// [B, j_q, H, D], in the scores' dtype. Likewise.
JaggedTensor matmul(const NestedTensor& scores, const JaggedTensor& v);

#pragma GCC visibility pop
}  // namespace jagged
