#include "src/ops/indices.h"

#include <algorithm>
#include <memory>

#include "jagged/ragged.h"
#include "src/core/fail.h"

namespace jagged {
namespace {

template <class T>
std::vector<int64_t> widen(const Tensor& list) {
  std::vector<int64_t> entries(list.numel().value());
  const T* data = list.data<T>();
  const int64_t stride = list.strides()[0];
  for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = data[i * stride];
  return entries;
}

}  // namespace

Tensor Indices::copy_of(std::span<const SymInt> list) {
  const auto entries = std::make_shared<std::vector<int64_t>>(list.size());
  std::ranges::transform(list, entries->begin(), &SymInt::value);
  return Tensor::borrow(*entries, {list.size()}, {.deleter = [entries] {}});
}

void check_indices(std::string_view operation, std::string_view what, const Tensor& list) {
  if (list.dim() != 1 || (list.dtype() != DType::int32 && list.dtype() != DType::int64)) {
    fail(operation, "{} must be a 1-D list of i32 or i64, not {}", what, list);
  }
}

std::vector<int64_t> read_indices(std::string_view operation, std::string_view what,
                                  const Tensor& list) {
  std::vector<int64_t> entries =
      list.dtype() == DType::int32 ? widen<int32_t>(list) : widen<int64_t>(list);
  const auto negative = std::ranges::find_if(entries, [](int64_t entry) { return entry < 0; });
  if (negative != entries.end()) {
    fail(operation, "{0} must not be negative, but {0}[{1}] = {2}", what,
         negative - entries.begin(), *negative);
  }
  return entries;
}

}  // namespace jagged
