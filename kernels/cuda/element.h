#pragma once

#include "kernels/cuda/platform.h"
#include "kernels/interface/dtypes/conversion.h"

// Single elements on the GPU.
namespace jagged::kernels::cuda {

struct GpuHalves {
  static JAGGED_DEVICE float widen(Float16 x) { return cuda::widen(x); }
  template <class T>
  static JAGGED_DEVICE T round(float x) {
    return {static_cast<uint16_t>(pack<T>(x, 0))};
  }
};

// kCount elements that one instruction loads or stores.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T elements[kCount];
};
using Chunk = Vector<uint32_t, 4>;

// One instruction rounds two 16-bit floats.
template <class T, int kCount>
JAGGED_DEVICE Vector<T, kCount> rounded_to(const float (&values)[kCount]) {
  Vector<T, kCount> rounded;
  if constexpr (std::same_as<T, float>) {
    JAGGED_UNROLL
    for (int i = 0; i < kCount; ++i) rounded.elements[i] = values[i];
  } else if constexpr (kCount == 1) {
    rounded.elements[0] = GpuHalves::round<T>(values[0]);
  } else {
    Vector<uint32_t, kCount / 2> pairs;
    JAGGED_UNROLL
    for (int i = 0; i < kCount; i += 2) pairs.elements[i / 2] = pack<T>(values[i], values[i + 1]);
    rounded = std::bit_cast<Vector<T, kCount>>(pairs);
  }
  return rounded;
}

JAGGED_DEVICE float load_float(const void* address, DType dtype) {
  return FloatDTypes::visit(dtype, [&]<class T>(T) -> float {
    const T x = *static_cast<const T*>(address);
    // Outside a template, nvcc takes to_number for the host's, which cannot call widen.
    if constexpr (std::same_as<T, Float16>) {
      return widen(x);
    } else {
      return to_number(x);
    }
  });
}

JAGGED_DEVICE void store_float(float value, void* address, DType dtype) {
  FloatDTypes::visit(dtype, [&]<class T>(T) {
    *static_cast<T*>(address) = rounded_to<T, 1>({value}).elements[0];
  });
}

}  // namespace jagged::kernels::cuda
