// Views between a dense batch and a jagged one.

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/views.h"
#include "src/core/op.h"
#include "src/core/ragged_impl.h"
#include "src/core/shape.h"
#include "src/core/tensor_impl.h"
#include "src/ops/indices.h"
#include "src/ops/padded_batch.h"

namespace jagged {
namespace {

enum Input : uint8_t { kPadded, kStarts, kLengths };

Types narrow_type(const Call& call) {
  const Tensor& padded = call.tensor(kPadded);
  for (const auto& [input, what] : {std::pair{kStarts, "starts"}, {kLengths, "lengths"}}) {
    if (!call.has(input)) continue;
    check_indices(call.name, what, call.tensor(input));
    check_padded(call.name, padded, what, call.tensor(input).size(0));
  }
  return {TensorType{padded.dtype(), splice(padded.sizes(), 0, 2, {kSizeFromData})},
          RaggedType{padded.size(0)}};
}

// The tokens of a padded tensor in one dimension, each row `pitch` tokens after the last.
struct MergedRows {
  Tensor values;
  int64_t pitch;
};

MergedRows merge_rows(std::string_view operation, const Tensor& padded) {
  const kernels::Strided from = strided(padded);
  const int64_t batch_size = from.sizes[0];
  const int64_t width = from.sizes[1];
  if (batch_size == 1 || width == 1 || from.numel() == 0 ||
      from.strides[0] == width * from.strides[1]) {
    return {flatten(padded, 0, 1), width};
  }
  // The rows of a wider buffer, or of [B, H, L, D] transposed, lie a whole number of tokens apart.
  if (from.strides[1] == 0 || from.strides[0] % from.strides[1] != 0 ||
      from.strides[0] < width * from.strides[1]) {
    fail(operation, "the rows of {} do not follow each other in memory; use from_padded to copy",
         padded);
  }
  const int64_t pitch = from.strides[0] / from.strides[1];
  const Shape sizes = splice(padded.sizes(), 0, 2, {(batch_size - 1) * pitch + width});
  check_sizes(operation, sizes);
  kernels::Extents strides = {};
  std::ranges::copy(padded.strides().subspan(1), strides.begin());
  return {view_of(padded, sizes, strides), pitch};
}

Values derive_narrow(const Call& call, const Types& /*types*/) {
  const Tensor& padded = call.tensor(kPadded);
  const int64_t width = padded.size(1).value();
  std::vector<int64_t> lengths = read_indices(call.name, "lengths", call.tensor(kLengths));
  std::vector<int64_t> offsets = call.has(kStarts)
                                     ? read_indices(call.name, "starts", call.tensor(kStarts))
                                     : std::vector<int64_t>(lengths.size());
  const auto [values, pitch] = merge_rows(call.name, padded);
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    if (lengths[i] > width - offsets[i]) {
      fail(call.name, "sequence {} has {} tokens from position {}, which runs past the rows of {}",
           i, lengths[i], offsets[i], padded);
    }
    offsets[i] += i * pitch;
  }
  offsets.push_back(values.size(0).value());
  return {values, with_offsets(make_ragged(std::move(lengths)), std::move(offsets))};
}

constexpr Op kNarrow{"narrow", narrow_type, derive_narrow};

JaggedTensor narrow_rows(const Values& inputs) {
  const Values results = jagged::apply(kNarrow, inputs);
  return {std::get<Tensor>(results[0]), std::get<Ragged>(results[1])};
}

Types equal_lengths_type(const Call& call) { return {RaggedType{call.size(0)}}; }

Values derive_equal_lengths(const Call& call, const Types& /*types*/) {
  return {make_ragged(std::vector<int64_t>(call.size(0).value(), call.size(1).value()))};
}

constexpr Op kEqualLengths{"from_dense", equal_lengths_type, derive_equal_lengths};

}  // namespace

JaggedTensor narrow(const Tensor& padded, const Indices& lengths) {
  return narrow_rows({padded, {}, lengths.tensor()});
}

JaggedTensor narrow(const Tensor& padded, const Indices& starts, const Indices& lengths) {
  return narrow_rows({padded, starts.tensor(), lengths.tensor()});
}

JaggedTensor from_dense(const Tensor& batch) {
  check_padded("from_dense", batch);
  return {flatten(batch, 0, 1), apply<Ragged>(kEqualLengths, {batch.size(0), batch.size(1)})};
}

Tensor to_dense(const JaggedTensor& x) {
  if (x.min_seqlen() != x.max_seqlen()) {
    fail("to_dense", "the lengths of {} run from {} to {}; use to_padded", x, x.min_seqlen(),
         x.max_seqlen());
  }
  const int64_t dim = x.ragged_dim() - 1;
  const Tensor values = x.has_holes() ? contiguous(x).values() : x.values();
  Tensor dense = unflatten(values, dim, {x.size(0), x.max_seqlen()});
  for (int64_t batch_dim = dim; batch_dim > 0; --batch_dim) {
    dense = transpose(dense, batch_dim - 1, batch_dim);
  }
  return dense;
}

}  // namespace jagged
