#pragma once

#include <cstdint>

#include "kernels/interface/dtypes/conversion.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"

namespace jagged::kernels {

// Integers or bools at a stride.
struct IntegerList {
  const void* data = nullptr;
  DType dtype = DType::int64;
  int64_t stride = 1;

  constexpr bool is_given() const { return data != nullptr; }
  constexpr int64_t operator[](int64_t i) const {
    return IndexOrBoolDTypes::visit(dtype, [&]<class T>(T) -> int64_t {
      return to_number(static_cast<const T*>(data)[i * stride]);
    });
  }
};

}  // namespace jagged::kernels
