#include "src/ops/reductions/along.h"

#include <numeric>
#include <optional>
#include <vector>

#include "jagged/copy.h"
#include "jagged/views.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/views/move_dim.h"

namespace jagged {
namespace {

using kernels::Segments;
using kernels::Strided;

int64_t elements_in(const Strided& x, int64_t first_dim, int64_t end_dim) {
  return std::accumulate(x.sizes.begin() + first_dim, x.sizes.begin() + end_dim, int64_t{1},
                         std::multiplies());
}

// The stride of those dimensions taken as one, if they can be; `otherwise` if all have size 1.
std::optional<int64_t> merged_stride(const Strided& x, int64_t first_dim, int64_t end_dim,
                                     int64_t otherwise) {
  int64_t stride = otherwise;
  int64_t elements = 1;
  for (int64_t dim = end_dim - 1; dim >= first_dim; --dim) {
    if (x.sizes[dim] <= 1) continue;
    if (elements == 1) stride = x.strides[dim];
    if (x.strides[dim] != stride * elements) return {};
    elements *= x.sizes[dim];
  }
  return stride;
}

bool is_row_major_from(const Strided& x, int64_t dim) {
  return merged_stride(x, dim, x.rank, 1) == 1;
}

}  // namespace

int64_t feature_or_ragged_dim(std::string_view operation, const JaggedTensor& x, int64_t dim) {
  const int64_t wrapped = wrap_dim(operation, x, dim);
  if (wrapped == 0) {
    fail(operation, "dimension {} of {} is the batch's; use the ragged one or a feature dimension",
         dim, x);
  }
  return wrapped;
}

TokensFirst::TokensFirst(std::string_view operation, const JaggedTensor& x, int64_t dim)
    : x_(x), dim_(feature_or_ragged_dim(operation, x, dim)) {
  if (dim_ > x.ragged_dim() || x.ragged_dim() == 1) return;
  moved_from_ = x.ragged_dim();
  x_ = with_dim_moved(x, moved_from_, 1);
  dim_ = dim_ == moved_from_ ? 1 : dim_ + 1;
}

JaggedTensor TokensFirst::restore(const JaggedTensor& result) const {
  if (moved_from_ == 1) return result;
  return with_dim_moved(result, 1, moved_from_ - (x_.dim() - result.dim()));
}

SegmentedInput::SegmentedInput(const Operand& x, int64_t dim) {
  const JaggedTensor* batch = x.batch();
  if (batch != nullptr && dim == batch->ragged_dim()) {
    view_sequences(is_row_major_from(strided(batch->values()), 0) ? *batch : clone(*batch));
    return;
  }
  values_ = x.packed_values();
  if (batch != nullptr) --dim;
  view_dense(dim, dim + 1);
}

SegmentedInput::SegmentedInput(const Operand& x) {
  const JaggedTensor* batch = x.batch();
  if (batch == nullptr || !batch->ragged().device().is_cuda()) {
    values_ = x.packed_values();
    view_dense(0, values_.dim());
    return;
  }
  view_sequences(contiguous(*batch));
  segments_.kind = Segments::Kind::joined;
  segments_.count = 1;
  segments_.width = 1;
  segments_.length = segments_.batch.token_bound * segments_.stride;
}

void SegmentedInput::view_dense(int64_t first_dim, int64_t end_dim) {
  const Strided x = strided(values_);
  segments_.dtype = x.dtype;
  segments_.count = elements_in(x, 0, first_dim);
  segments_.length = elements_in(x, first_dim, end_dim);
  segments_.width = elements_in(x, end_dim, x.rank);
  segments_.stride = segments_.length * segments_.width;
  if (x.numel() > 0) {
    const std::optional<int64_t> stride = merged_stride(x, 0, first_dim, segments_.stride);
    if (stride && is_row_major_from(x, first_dim)) {
      segments_.stride = *stride;
    } else {
      values_ = clone(values_);
    }
  }
  segments_.data = static_cast<const std::byte*>(values_.data());
}

void SegmentedInput::view_sequences(const JaggedTensor& x) {
  values_ = x.values();
  const kernels::Lengths batch = lengths_of(x);
  const kernels::Tokens placed = tokens(x);
  const int64_t width = elements_in(placed.rows, 1, placed.rows.rank);
  segments_ = {.kind = Segments::Kind::sequences,
               .data = placed.rows.data,
               .dtype = x.dtype(),
               .count = batch.count,
               .width = width,
               .length = batch.length_bound,
               .stride = width,
               .batch = batch,
               .starts = placed.starts,
               .unchecked_capacity = placed.unchecked_capacity};
}

std::byte* data_of(const Value& result) {
  return static_cast<std::byte*>(values_of(result).mutable_data());
}

}  // namespace jagged
