#pragma once

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "jagged/dtype.h"

// The conversion of single elements on the host, which defines what `to` means.
namespace jagged::kernels {

// A bool as it lies in memory. Borrowed bytes may hold any value, which `bool` may not.
struct BoolByte {
  uint8_t byte;
};

// Calls function(T{}) with the type that stores `dtype`.
template <class Function>
decltype(auto) visit_dtype(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::float16: return function(Float16{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::int32: return function(int32_t{});
    case DType::int64: return function(int64_t{});
    case DType::boolean: return function(BoolByte{});
    default: return function(float{});
  }
}

// The element as a C++ number, exactly.
inline float to_number(Float16 x) { return Eigen::numext::bit_cast<Eigen::half>(x.bits); }
inline float to_number(BFloat16 x) { return std::bit_cast<float>(uint32_t{x.bits} << 16); }
inline int32_t to_number(BoolByte x) { return x.byte != 0 ? 1 : 0; }
template <class T>
T to_number(T x) requires std::is_arithmetic_v<T> {
  return x;
}

// Rounds to a float with an odd last bit if inexact, so that a second rounding, to 16 bits, gives
// what a single one would.
template <class Number>
float round_to_odd(Number x) {
  using Exact = std::conditional_t<std::same_as<Number, int64_t>, long double, double>;
  const auto exact = static_cast<Exact>(x);
  const auto rounded = static_cast<float>(x);
  if (rounded == exact || std::isnan(rounded)) return rounded;
  const uint32_t overshoot = std::abs(rounded) > std::abs(exact) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) - overshoot) | 1U);
}

template <std::integral To, class Number>
To saturate(Number x) {
  using Limits = std::numeric_limits<To>;
  using Common = std::common_type_t<To, Number>;
  if (static_cast<Common>(x) >= static_cast<Common>(Limits::max())) return Limits::max();
  if (static_cast<Common>(x) <= static_cast<Common>(Limits::min())) return Limits::min();
  return std::isnan(x) ? To{0} : static_cast<To>(x);
}

template <class To, class From>
To convert(From from) {
  const auto x = to_number(from);
  if constexpr (std::same_as<To, From>) {
    return from;
  } else if constexpr (std::same_as<To, Float16>) {
    return {Eigen::numext::bit_cast<uint16_t>(Eigen::half(round_to_odd(x)))};
  } else if constexpr (std::same_as<To, BFloat16>) {
    return {Eigen::numext::bit_cast<uint16_t>(Eigen::bfloat16(round_to_odd(x)))};
  } else if constexpr (std::same_as<To, BoolByte>) {
    return {static_cast<uint8_t>(x != 0)};
  } else if constexpr (std::integral<To>) {
    return saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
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
