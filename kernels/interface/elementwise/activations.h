#pragma once

#include <cmath>
#include <concepts>

#include "jagged/detail/elementwise_function.h"

#ifdef __CUDACC__
#define JAGGED_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define JAGGED_HOST_DEVICE inline
#endif

// The activations on single numbers, for the reference and for CUDA.
namespace jagged::kernels {

using detail::Elementwise;

namespace scalar {

template <std::floating_point T>
JAGGED_HOST_DEVICE T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

// x * gate, with its limit of 0 at -inf.
template <std::floating_point T>
JAGGED_HOST_DEVICE T gated(T x, T gate) {
  return gate == 0 ? 0 : x * gate;
}

// Calls visit(f) with relu, silu or a gelu.
template <std::floating_point T, class Visit>
JAGGED_HOST_DEVICE auto visit_activation(Elementwise function, const Visit& visit) {
  switch (function) {
    case Elementwise::silu: return visit([](T x) { return gated(x, sigmoid(x)); });
    case Elementwise::gelu:
      return visit([](T x) { return gated(x, std::erfc(x * T(-0.7071067811865476)) / 2); });
    case Elementwise::gelu_tanh:
      return visit([](T x) {
        return gated(x, sigmoid(T(1.5957691216057308) * x * (1 + T(0.044715) * x * x)));
      });
    default: return visit([](T x) { return x < 0 ? 0 : x; });
  }
}

}  // namespace scalar

// One of the activations.
template <std::floating_point T>
JAGGED_HOST_DEVICE T evaluate(Elementwise activation, T x) {
  return scalar::visit_activation<T>(activation, [x](auto function) { return function(x); });
}

}  // namespace jagged::kernels
