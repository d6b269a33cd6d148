#include "src/ops/reductions/reduce_over.h"

#include <algorithm>
#include <numeric>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/reductions.h"
#include "jagged/views.h"
#include "src/ops/nested/levels.h"
#include "src/ops/reductions/along.h"
#include "src/ops/views/move_dim.h"

namespace jagged {
namespace {

bool is_among(int64_t dim, const Dims& dims) { return std::ranges::binary_search(dims, dim); }

// Those that are, or are not, among `dims`.
Dims feature_dims_of(const Array& x, const Dims& dims, bool are_among) {
  Dims found;
  for (int64_t dim = x.batch() != nullptr ? 1 : 0; dim < x.dim(); ++dim) {
    if (!x.is_ragged_in(dim) && is_among(dim, dims) == are_among) found.push_back(dim);
  }
  return found;
}

// Each of these gives the result without the reduced dimensions.

Array reduce_features(Array x, const Dims& dims, const Reducer& reducer) {
  int64_t first = dims.front();
  const int64_t count = std::ssize(dims);
  if (dims.back() - first >= count) {
    Dims order(x.dim());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order, [&](int64_t dim) { return !is_among(dim, dims); });
    x = x.visit([&](const auto& own) { return permute(own, order); });
    first = x.dim() - count;
  }
  x = x.visit([&](const auto& own) { return flatten(own, first, first + count - 1); });
  return squeeze(reducer(x, first), first);
}

// The reduced features become more tokens, and with the batch's dimension, all are one sequence.
Tensor reduce_tokens(const JaggedTensor& x, const Dims& dims, const Reducer& reducer) {
  const Dims merged = feature_dims_of(x, dims, true);
  const bool joins_sequences = dims.front() == 0;
  if (merged.empty() && !joins_sequences) {
    return squeeze(reducer(x, x.ragged_dim()).dense(), x.ragged_dim());
  }
  Dims order = {0, x.ragged_dim()};
  std::ranges::copy(merged, std::back_inserter(order));
  std::ranges::copy(feature_dims_of(x, dims, false), std::back_inserter(order));
  const Tensor values = contiguous(permute(x, order)).values();
  const SymInt per_token = product(std::span(values.sizes()).subspan(1, merged.size()));
  const Tensor lengths = joins_sequences ? view(sum(x.lengths()), {1}) : x.lengths();
  const JaggedTensor longer(flatten(values, 0, std::ssize(merged)),
                            Ragged::from_lengths(lengths * per_token));
  const Tensor rows = squeeze(reducer(longer, 1).dense(), 1);
  return joins_sequences ? squeeze(rows, 0) : rows;
}

// The tokens at each position become a sequence.
Tensor reduce_batch(const JaggedTensor& x, const Dims& dims, const Reducer& reducer) {
  Dims of_columns = {1};
  for (const int64_t dim : feature_dims_of(x, dims, true)) {
    of_columns.push_back(dim < x.ragged_dim() ? dim + 1 : dim);
  }
  const JaggedTensor columns = tokens_by_position(with_dim_moved(x, x.ragged_dim(), 1));
  const int64_t kept_before = std::ranges::count_if(
      feature_dims_of(x, dims, false), [&](int64_t dim) { return dim < x.ragged_dim(); });
  return with_dim_moved(reduce_tokens(columns, of_columns, reducer), 0, kept_before);
}

}  // namespace

Array reduce_over(std::string_view operation, const Array& x, const Dims& dims, bool keepdim,
                  const Reducer& reducer) {
  if (dims.empty()) fail(operation, "the list of dimensions is empty; leave it out to reduce all");
  // As in PyTorch, a single number counts as a list of one.
  if (x.dim() == 0 && dims.size() == 1 && (dims[0] == 0 || dims[0] == -1)) {
    return squeeze(reducer(unsqueeze(x, 0), 0), 0);
  }
  const Dims reduced = wrap_dims(operation, x, dims);
  const JaggedTensor* batch = x.batch();
  Array result = batch != nullptr && is_among(batch->ragged_dim(), reduced)
                     ? reduce_tokens(*batch, reduced, reducer)
                 : batch != nullptr && reduced.front() == 0 ? reduce_batch(*batch, reduced, reducer)
                                                            : reduce_features(x, reduced, reducer);
  if (!keepdim) return result;
  for (const int64_t dim : reduced) result = unsqueeze(result, dim);
  return result;
}

Tensor reduce_all(std::string_view operation, const Array& x, const Reducer& reducer) {
  Dims dims(std::max<int64_t>(x.dim(), 1));
  std::iota(dims.begin(), dims.end(), 0);
  return reduce_over(operation, x, dims, false, reducer).dense();
}

const Dims& dims_of(std::string_view operation, const JaggedTensor& x, const DimList& list) {
  for (const int64_t dim : list.dims) {
    const int64_t wrapped = wrap_dim(operation, x, dim);
    if (wrapped == 0 || wrapped == x.ragged_dim()) {
      fail(operation, "dimension {} of {} is {}, so the result is a Tensor; write {}(x, {})", dim,
           x, wrapped == 0 ? "the batch's" : "ragged", operation,
           wrapped == 0 ? "kBatchDim" : "kRaggedDim");
    }
  }
  return list.dims;
}

Dims dims_of(std::string_view /*operation*/, const JaggedTensor& x, const SequenceDims& list) {
  Dims dims = list.others;
  if (list.has_ragged) dims.push_back(x.ragged_dim());
  return dims;
}

Tensor count_along(const Array& x, int64_t dim) {
  if (!x.is_ragged_in(dim)) return zeros({}, DType::int64, x.device()) + x.size(dim);
  return view(to(x.jagged().lengths(), x.device()), with_size(Shape(x.dim(), 1), 0, x.size(0)));
}

}  // namespace jagged
