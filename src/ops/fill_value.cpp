#include "src/ops/fill_value.h"

#include <cmath>

#include "jagged/factories.h"
#include "kernels/interface/dtypes/element.h"
#include "src/core/runtime/fail.h"

namespace jagged {

FillValue::FillValue(std::string_view operation, std::string_view what, const Scalar& value,
                     DType dtype) {
  std::visit(
      [&](auto number) {
        kernels::store_element(number, bytes.data(), dtype);
        const auto stored = kernels::load_element<long double>(bytes.data(), dtype);
        const bool fits = is_floating_point(dtype) ? std::isinf(stored) == std::isinf(number)
                                                   : stored == static_cast<long double>(number);
        if (!fits) fail(operation, "{} = {} does not fit in {}", what, number, dtype);
      },
      value.value());
}

Tensor checked_scalar(std::string_view operation, std::string_view what, const Scalar& value,
                      const Tensor& like) {
  [[maybe_unused]] const FillValue fits(operation, what, value, like.dtype());
  return full({}, value, like.dtype(), like.device());
}

}  // namespace jagged
