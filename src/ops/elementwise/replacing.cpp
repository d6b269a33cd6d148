// masked_fill and nan_to_num, which are forms of `where`.

#include <limits>

#include "jagged/elementwise.h"
#include "src/ops/fill_value.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

Array fill_where(const Array& x, const Array& mask, const Scalar& value) {
  constexpr std::string_view kName = "masked_fill";
  check_computable(kName, x, DType::int32);
  if (mask.dtype() != DType::boolean) fail(kName, "the mask must be bool, not {}", mask);
  check_broadcasts_to(kName, "the mask", mask, x);
  return where(mask, checked_scalar(kName, "value", value, x.values()), x);
}

double largest_finite(DType dtype) {
  if (dtype == DType::float16) return 0x1.FFCp15;
  return dtype == DType::bfloat16 ? 0x1.FEp127 : std::numeric_limits<float>::max();
}

Array replace_not_finite(const Array& x, const NanToNumOptions& options) {
  if (!is_floating_point(x.dtype())) return clone(x);
  const auto with = [&](std::string_view what, double value) {
    return checked_scalar("nan_to_num", what, value, x.values());
  };
  const double largest = largest_finite(x.dtype());
  if (!options.posinf && !options.neginf) {
    const Array finite = x.visit([&](const auto& own) { return clamp(own, -largest, largest); });
    return where(isnan(x), with("nan", options.nan), finite);
  }
  const Array for_infinity = where(0 < x, with("posinf", options.posinf.value_or(largest)),
                                   with("neginf", options.neginf.value_or(-largest)));
  return where(isfinite(x), x, where(isnan(x), with("nan", options.nan), for_infinity));
}

}  // namespace

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Scalar& value) {
  return fill_where(x, mask, value).dense();
}

JaggedTensor masked_fill(const JaggedTensor& x, const Tensor& mask, const Scalar& value) {
  return fill_where(x, mask, value).jagged();
}

JaggedTensor masked_fill(const JaggedTensor& x, const JaggedTensor& mask, const Scalar& value) {
  return fill_where(x, mask, value).jagged();
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  return replace_not_finite(x, options).dense();
}

JaggedTensor nan_to_num(const JaggedTensor& x, const NanToNumOptions& options) {
  return replace_not_finite(x, options).jagged();
}

}  // namespace jagged
