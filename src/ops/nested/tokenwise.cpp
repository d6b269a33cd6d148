// What treats each token alike, and so runs on the innermost batch.

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/nested.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/nested/levels.h"

namespace jagged {
namespace {

// A shape for x as one for x.innermost().
Shape innermost_shape(std::string_view operation, const NestedTensor& x, const Shape& shape) {
  const Checks checks(operation);
  for (int64_t dim = 0; dim <= x.depth(); ++dim) {
    if (dim >= std::ssize(shape) || (!known_equal(shape[dim], -1) && shape[dim] != x.size(dim))) {
      fail(operation, "the shape {} must start with the batch size and the nested ints of {}",
           shape, x);
    }
  }
  return splice(shape, 0, x.depth() + 1, {x.innermost().size(0), x.innermost().size(1)});
}

// For an operation along the last dimension.
const JaggedTensor& rows_of(std::string_view operation, const NestedTensor& x) {
  innermost_dim(operation, x, -1);
  return x.innermost();
}

}  // namespace

NestedTensor view(const NestedTensor& x, const Shape& shape) {
  return x.with_innermost(view(x.innermost(), innermost_shape("view", x, shape)));
}

NestedTensor reshape(const NestedTensor& x, const Shape& shape) {
  return x.with_innermost(reshape(x.innermost(), innermost_shape("reshape", x, shape)));
}

NestedTensor expand(const NestedTensor& x, const Shape& shape) {
  return x.with_innermost(expand(x.innermost(), innermost_shape("expand", x, shape)));
}

NestedTensor flatten(const NestedTensor& x, Dim start_dim, Dim end_dim) {
  return x.with_innermost(flatten(x.innermost(), innermost_dim("flatten", x, start_dim),
                                  innermost_dim("flatten", x, end_dim)));
}

NestedTensor unflatten(const NestedTensor& x, Dim dim, const Shape& sizes) {
  return x.with_innermost(unflatten(x.innermost(), innermost_dim("unflatten", x, dim), sizes));
}

NestedTensor squeeze(const NestedTensor& x, Dim dim) {
  return x.with_innermost(squeeze(x.innermost(), innermost_dim("squeeze", x, dim)));
}

NestedTensor unsqueeze(const NestedTensor& x, Dim dim) {
  return x.with_innermost(unsqueeze(x.innermost(), innermost_dim("unsqueeze", x, dim, 1)));
}

NestedTensor transpose(const NestedTensor& x, Dim dim0, Dim dim1) {
  return x.with_innermost(transpose(x.innermost(), innermost_dim("transpose", x, dim0),
                                    innermost_dim("transpose", x, dim1)));
}

NestedTensor stop_gradient(const NestedTensor& x) {
  return x.with_innermost(stop_gradient(x.innermost()));
}

NestedTensor clone(const NestedTensor& x) { return x.with_innermost(clone(x.innermost())); }

NestedTensor contiguous(const NestedTensor& x) {
  return x.with_innermost(contiguous(x.innermost()));
}

NestedTensor to(const NestedTensor& x, DType dtype) {
  return x.with_innermost(to(x.innermost(), dtype));
}

NestedTensor to(const NestedTensor& x, Device device) {
  return x.with_innermost(to(x.innermost(), device));
}

void copy_(const NestedTensor& destination, const NestedTensor& source) {
  if (source.depth() != destination.depth()) {
    fail("copy_", "{} and {} differ in their depths", destination, source);
  }
  check_same_levels("copy_", destination, source, source.depth());
  copy_(destination.innermost(), source.innermost());
}

NestedTensor empty_like(const NestedTensor& x, std::optional<DType> dtype) {
  return x.with_innermost(empty_like(x.innermost(), dtype));
}

NestedTensor zeros_like(const NestedTensor& x, std::optional<DType> dtype) {
  return x.with_innermost(zeros_like(x.innermost(), dtype));
}

NestedTensor ones_like(const NestedTensor& x, std::optional<DType> dtype) {
  return x.with_innermost(ones_like(x.innermost(), dtype));
}

NestedTensor full_like(const NestedTensor& x, const Scalar& value, std::optional<DType> dtype) {
  return x.with_innermost(full_like(x.innermost(), value, dtype));
}

NestedTensor nan_to_num(const NestedTensor& x, const NanToNumOptions& options) {
  return x.with_innermost(nan_to_num(x.innermost(), options));
}

NestedTensor masked_fill(const NestedTensor& x, const NestedTensor& mask, const Scalar& value) {
  if (mask.depth() != x.depth()) fail("masked_fill", "{} and {} differ in their depths", x, mask);
  check_same_levels("masked_fill", x, mask, x.depth());
  return x.with_innermost(masked_fill(x.innermost(), mask.innermost(), value));
}

NestedTensor bucketize(const NestedTensor& x, const Tensor& boundaries,
                       const BucketizeOptions& options) {
  return x.with_innermost(bucketize(x.innermost(), boundaries, options));
}

NestedTensor layer_norm(const NestedTensor& x, const std::optional<Tensor>& weight,
                        const std::optional<Tensor>& bias, const NormOptions& options) {
  return x.with_innermost(layer_norm(rows_of("layer_norm", x), weight, bias, options));
}

NestedTensor rms_norm(const NestedTensor& x, const std::optional<Tensor>& weight,
                      const NormOptions& options) {
  return x.with_innermost(rms_norm(rows_of("rms_norm", x), weight, options));
}

NestedTensor linear(const NestedTensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                    const LinearOptions& options) {
  return x.with_innermost(linear(rows_of("linear", x), weight, bias, options));
}

NestedTensor linear(const NestedTensor& x, const PackedWeight& weight,
                    const std::optional<Tensor>& bias, const LinearOptions& options) {
  return x.with_innermost(linear(rows_of("linear", x), weight, bias, options));
}

NestedTensor matmul(const NestedTensor& a, const Tensor& b) {
  if (b.dim() > 2) fail("matmul", "{} takes one matrix [K, N] or vector [K], not {}", a, b);
  return a.with_innermost(matmul(rows_of("matmul", a), b));
}

NestedTensor embedding(const NestedTensor& ids, const Tensor& table,
                       const EmbeddingOptions& options) {
  return ids.with_innermost(embedding(ids.innermost(), table, options));
}

NestedTensor embedding(const NestedTensor& ids, const PackedWeight& table) {
  return ids.with_innermost(embedding(ids.innermost(), table));
}

NestedTensor embedding_bag(const NestedTensor& ids, const Tensor& table,
                           const NestedBagOptions& options) {
  constexpr std::string_view kName = "embedding_bag";
  EmbeddingBagOptions own{.mode = options.mode, .padding_idx = options.padding_idx};
  if (const std::optional<NestedTensor>& weights = options.per_sample_weights) {
    if (weights->depth() != ids.depth()) {
      fail(kName, "per_sample_weights must have the levels of {}, not {}", ids, *weights);
    }
    check_same_levels(kName, ids, *weights, ids.depth());
    own.per_sample_weights = weights->innermost();
  }
  return in_place_of_last_level(kName, ids, embedding_bag(ids.innermost(), table, own));
}

}  // namespace jagged
