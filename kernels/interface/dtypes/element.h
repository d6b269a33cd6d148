#pragma once

#include <Eigen/Core>
#include <cmath>

#include "kernels/interface/dtypes/conversion.h"

// Single elements on the host.
namespace jagged::kernels {

struct EigenHalves {
  static float widen(Float16 x) { return Eigen::numext::bit_cast<Eigen::half>(x.bits); }
  template <class T>
  static T round(float x) {
    using Half = std::conditional_t<std::same_as<T, Float16>, Eigen::half, Eigen::bfloat16>;
    return {Eigen::numext::bit_cast<uint16_t>(Half(x))};
  }
};

template <class To, class From>
To convert(From from) {
  return convert_with<To, EigenHalves>(from);
}

template <class To>
To load_element(const void* address, DType dtype) {
  return visit_dtype(dtype,
                     [&]<class T>(T) { return convert<To>(*static_cast<const T*>(address)); });
}

template <class From>
void store_element(From value, void* address, DType dtype) {
  visit_dtype(dtype, [&]<class T>(T) { *static_cast<T*>(address) = convert<T>(value); });
}

}  // namespace jagged::kernels
