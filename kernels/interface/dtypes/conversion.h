#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/interface/dtypes/dtype_dispatch.h"

// The conversion of single elements, which defines what `to` means on every device. `Halves` has
// the device's own widen(Float16), and round<T>(float) to nearest even.
namespace jagged::kernels {

// The element as a C++ number, exactly. Only Float16 needs `Halves`.
template <class Halves = void, class T>
constexpr auto to_number(T x) {
  if constexpr (std::same_as<T, Float16>) {
    return Halves::widen(x);
  } else if constexpr (std::same_as<T, BFloat16>) {
    return std::bit_cast<float>(uint32_t{x.bits} << 16);
  } else if constexpr (std::same_as<T, BoolByte>) {
    return x.byte != 0 ? 1 : 0;
  } else if constexpr (std::integral<T> && sizeof(T) < sizeof(int32_t)) {
    return int32_t{x};
  } else {
    return x;
  }
}

template <std::integral To, class Number>
constexpr To saturate(Number x) {
  using Limits = std::numeric_limits<To>;
  using Common = std::common_type_t<To, Number>;
  if (static_cast<Common>(x) >= static_cast<Common>(Limits::max())) return Limits::max();
  if (static_cast<Common>(x) > static_cast<Common>(Limits::min())) return static_cast<To>(x);
  // Only NaN fails all three comparisons.
  return x < 0 ? Limits::min() : To{0};
}

// Rounds to a float with an odd last bit if inexact, so that a second rounding, to 16 bits, gives
// what a single one would.
template <class Number>
constexpr float round_to_odd(Number x) {
  const auto rounded = static_cast<float>(x);
  Number back = 0;
  if constexpr (std::integral<Number>) {
    back = saturate<Number>(rounded);
  } else {
    back = rounded;
  }
  if (!(back < x || back > x)) return rounded;
  const uint32_t overshoot = (back > x) == (x > 0) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) - overshoot) | 1U);
}

template <class To, class Halves, class From>
constexpr To convert_with(From from) {
  const auto x = to_number<Halves>(from);
  if constexpr (std::same_as<To, From>) {
    return from;
  } else if constexpr (std::same_as<To, Float16> || std::same_as<To, BFloat16>) {
    return Halves::template round<To>(round_to_odd(x));
  } else if constexpr (std::same_as<To, BoolByte>) {
    return {static_cast<uint8_t>(x != 0)};
  } else if constexpr (std::integral<To>) {
    return saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace jagged::kernels
