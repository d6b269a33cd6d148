#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "jagged/dtype.h"
#include "jagged/scalar.h"
#include "jagged/tensor.h"

namespace jagged {

// A Scalar as one element of a dtype.
struct FillValue {
  // Floats round. Throws if an integer dtype cannot hold `value` exactly, or a finite `value` would
  // become infinite. `what` names it in the message.
  FillValue(std::string_view operation, std::string_view what, const Scalar& value, DType dtype);

  alignas(8) std::array<std::byte, 8> bytes = {};
};

// `value`, checked in that way, as a tensor without dimensions that has the dtype and device of
// `like`.
Tensor checked_scalar(std::string_view operation, std::string_view what, const Scalar& value,
                      const Tensor& like);

}  // namespace jagged
