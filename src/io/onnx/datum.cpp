#include "src/io/onnx/datum.h"

#include <algorithm>
#include <cmath>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/factories.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"

namespace jagged::onnx {
namespace {

constexpr int64_t kMaxSmallElements = 64;

}  // namespace

DType Target::for_constant(const Tensor& x) const {
  const auto is_wide = [](const SymInt& size) { return size > 1; };
  const bool is_table =
      is_floating_point(x.dtype()) && std::ranges::count_if(x.sizes(), is_wide) >= 2;
  return is_table ? dtype.value_or(x.dtype()) : widened(x.dtype());
}

Datum Datum::constant(Tensor x) {
  Datum datum(std::move(x));
  datum.is_constant_ = true;
  return datum;
}

Datum Datum::of_sizes(Shape entries, const Shape& sizes, DType dtype) {
  if (std::ranges::any_of(entries, &SymInt::is_symbolic)) {
    Datum datum(shape_only(sizes, dtype, Device::cpu()));
    datum.entries_ = std::move(entries);
    return datum;
  }
  const TracerScope untraced(nullptr);
  std::vector<int64_t> list;
  for (const SymInt& entry : entries) list.push_back(entry.value());
  return constant(to(clone(Tensor::borrow(std::as_const(list), sizes)), dtype));
}

bool Datum::is_small(const Shape& sizes) {
  return std::ranges::all_of(
             sizes,
             [](const SymInt& size) { return !size.is_symbolic() && size <= kMaxSmallElements; }) &&
         sizes.size() <= kernels::kMaxRank && product(sizes) <= kMaxSmallElements;
}

std::optional<Shape> Datum::entries() const {
  if (!is_small_constant()) return entries_;
  const TracerScope untraced(nullptr);
  const auto is_whole = [](float x) { return x == std::trunc(x) && std::abs(x) <= 1 << 24; };
  if (is_floating_point(dtype()) && !std::ranges::all_of(tensor_.to_vector<float>(), is_whole))
    return std::nullopt;
  const std::vector<int64_t> list = tensor_.to_vector<int64_t>();
  return Shape(list.begin(), list.end());
}

Tensor Datum::on(Device device) const {
  if (!entries_) return to(tensor_, device);
  std::vector<Tensor> parts;
  for (const SymInt& entry : *entries_) parts.push_back(zeros({1}, DType::int64, device) + entry);
  return to(view(parts.size() == 1 ? parts[0] : cat(parts), sizes()), dtype());
}

}  // namespace jagged::onnx
