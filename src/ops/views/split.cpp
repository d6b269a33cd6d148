#include <algorithm>

#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"

namespace jagged {
namespace {

template <class AnyTensor>
SymInt size_to_split(std::string_view operation, const AnyTensor& x, int64_t dim) {
  SymInt size = x.size(wrap_dim(operation, x, dim));
  if (size.is_nested()) fail(operation, "the ragged dimension of {} cannot be split; use slice", x);
  return size;
}

template <class AnyTensor>
std::vector<AnyTensor> split_evenly(const AnyTensor& x, const SymInt& size, int64_t dim) {
  const SymInt whole = size_to_split("split", x, dim);
  if (size < 1) fail("split", "size = {} is not positive", size);
  // A trace pins the number of pieces, and not their sizes.
  const int64_t count = (sym_max(whole - 1, 0) / size).value() + 1;
  std::vector<AnyTensor> pieces;
  naming_resource_errors("split", [&] { pieces.reserve(count); });
  for (int64_t i = 0; i < count; ++i) {
    pieces.push_back(slice(x, dim, i * size, i + 1 < count ? (i + 1) * size : whole));
  }
  return pieces;
}

template <class AnyTensor>
std::vector<AnyTensor> split_in_chunks(const AnyTensor& x, int64_t chunks, int64_t dim) {
  const SymInt whole = size_to_split("chunk", x, dim);
  if (chunks < 1) fail("chunk", "chunks = {} is not positive", chunks);
  if (chunks > kMaxElements / int64_t{sizeof(AnyTensor)})
    fail("chunk", "chunks = {} is more than any memory holds", chunks);
  // As in PyTorch, so that unpacking the pieces works on an empty tensor too.
  if (whole == 0) {
    return naming_resource_errors("chunk", [&] { return std::vector<AnyTensor>(chunks, x); });
  }
  return split_evenly(x, (whole - 1) / chunks + 1, dim);
}

template <class AnyTensor>
std::vector<AnyTensor> split_into(const AnyTensor& x, const Shape& sizes, int64_t dim) {
  const Checks checks("split_with_sizes");
  const SymInt whole = size_to_split("split_with_sizes", x, dim);
  std::vector<AnyTensor> pieces;
  SymInt start = 0;
  for (const SymInt& size : sizes) {
    if (size < 0 || size > whole - start) break;
    pieces.push_back(slice(x, dim, start, start + size));
    start = start + size;
  }
  if (pieces.size() != sizes.size() || start != whole) {
    fail("split_with_sizes", "the sizes {} do not add up to dimension {} of {}", sizes, dim, x);
  }
  return pieces;
}

template <class AnyTensor>
std::vector<Tensor> unbind_any(const AnyTensor& x) {
  const int64_t count = size_to_split("unbind", x, 0).value();
  auto pieces = naming_resource_errors("unbind", [&] { return std::vector<Tensor>(count); });
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = x[i];
  return pieces;
}

}  // namespace

std::vector<Tensor> split(const Tensor& x, const SymInt& size, Dim dim) {
  return split_evenly(x, size, dim);
}

std::vector<JaggedTensor> split(const JaggedTensor& x, const SymInt& size, Dim dim) {
  return split_evenly(x, size, dim);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, Dim dim) {
  return split_in_chunks(x, chunks, dim);
}

std::vector<JaggedTensor> chunk(const JaggedTensor& x, int64_t chunks, Dim dim) {
  return split_in_chunks(x, chunks, dim);
}

std::vector<Tensor> split_with_sizes(const Tensor& x, const Shape& sizes, Dim dim) {
  return split_into(x, sizes, dim);
}

std::vector<JaggedTensor> split_with_sizes(const JaggedTensor& x, const Shape& sizes, Dim dim) {
  return split_into(x, sizes, dim);
}

std::vector<Tensor> unbind(const Tensor& x) { return unbind_any(x); }

std::vector<Tensor> unbind(const JaggedTensor& x) { return unbind_any(with_host_lengths(x)); }

}  // namespace jagged
