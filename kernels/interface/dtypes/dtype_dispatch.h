#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "jagged/dtype.h"

// The ways from a dtype to a kernel's types. None has a default: a dtype outside its set is
// refused.
namespace jagged::kernels {

// A bool as it lies in memory. Borrowed bytes may hold any value, which `bool` may not.
struct BoolByte {
  uint8_t byte;
};

// The type through which kernels reach elements of the C++ type T.
template <class T>
using InMemory = std::conditional_t<std::same_as<T, bool>, BoolByte, T>;

// The dtypes of these C++ types.
template <class First, class... Rest>
struct DTypeSet {
  static constexpr bool contains(DType dtype) {
    return dtype == dtype_of<First> || ((dtype == dtype_of<Rest>) || ...);
  }

  // Calls function(T{}) with the type that stores `dtype`.
  template <class Function>
  [[gnu::always_inline]] static constexpr decltype(auto) visit(DType dtype,
                                                               const Function& function) {
    if constexpr (sizeof...(Rest) > 0) {
      if (dtype == dtype_of<First>) return function(InMemory<First>{});
      return DTypeSet<Rest...>::visit(dtype, function);
    } else {
      // A GPU cannot refuse, and the comparison alone would cost its kernels registers.
#ifndef __CUDA_ARCH__
      if (dtype != dtype_of<First>) detail::refuse_dtype(dtype);
#endif
      return function(InMemory<First>{});
    }
  }
};

using FloatDTypes = DTypeSet<float, Float16, BFloat16>;
// Of ids, offsets and positions.
using IndexDTypes = DTypeSet<int64_t, int32_t>;
using IndexOrBoolDTypes = DTypeSet<int64_t, int32_t, bool>;
// What elementwise functions and reductions read and write.
using ComputeDTypes = DTypeSet<float, Float16, BFloat16, int32_t, int64_t, bool>;
// What elementwise functions compute in.
using ArithmeticDTypes = DTypeSet<float, int32_t, int64_t>;

// Shape rules admit a dtype by its traits, so these stop the build until the kernels have it too.
static_assert(std::ranges::all_of(detail::kDTypes,
                                  [](const detail::DTypeTraits& traits) {
                                    return FloatDTypes::contains(traits.dtype) ==
                                           is_floating_point(traits.dtype);
                                  }),
              "a new float needs kernels: see the users of FloatDTypes and visit_float_dtype, and "
              "the instances of CUDA's attention and products");
static_assert(std::ranges::all_of(detail::kDTypes,
                                  [](const detail::DTypeTraits& traits) {
                                    const bool is_reduced =
                                        FloatDTypes::contains(traits.dtype) ||
                                        IndexOrBoolDTypes::contains(traits.dtype);
                                    return is_reduced != traits.is_storage_only &&
                                           is_reduced == ComputeDTypes::contains(traits.dtype);
                                  }),
              "a new dtype is for storage only, or needs elementwise and reduction kernels");

// Calls function(T{}) with the type that stores `dtype`, which may be any.
template <class Function>
constexpr decltype(auto) visit_dtype(DType dtype, const Function& function) {
  return detail::visit_element_type(dtype, [&]<class T>(T) { return function(InMemory<T>{}); });
}

// Calls function(float{}) or function(int64_t{}): the type in which `dtype` is summed and ranked.
template <class Function>
constexpr decltype(auto) visit_accumulator(DType dtype, const Function& function) {
  if (FloatDTypes::contains(dtype)) return function(float{});
  if (IndexOrBoolDTypes::contains(dtype)) return function(int64_t{});
  detail::refuse_dtype(dtype);
}

}  // namespace jagged::kernels
