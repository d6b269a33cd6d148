#pragma once

#include <type_traits>

#include "kernels/interface/elementwise/activations.h"

// What each elementwise function gives for single numbers. Truth is a 1 or 0 of the same type.
namespace jagged::kernels::scalar {

template <class T>
JAGGED_HOST_DEVICE bool is_nan(T x) {
  if constexpr (std::floating_point<T>) return std::isnan(x);
  return false;
}

template <class T>
JAGGED_HOST_DEVICE T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

template <class T>
JAGGED_HOST_DEVICE T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

// For arithmetic that wraps around.
template <std::integral T>
JAGGED_HOST_DEVICE auto wrapping(T x) {
  return static_cast<std::make_unsigned_t<T>>(x);
}
template <std::floating_point T>
JAGGED_HOST_DEVICE T wrapping(T x) {
  return x;
}

// Whether division that truncates, and leaves `rest`, went up.
template <class T>
JAGGED_HOST_DEVICE bool rounded_up(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

// Kernels report an integer divisor of 0. That, and the lowest integer over -1, would trap.
template <class T>
JAGGED_HOST_DEVICE T remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::floating_point<T>) {
    rest = std::fmod(a, b);
  } else if (b != 0 && b != -1) {
    rest = a % b;
  }
  return rounded_up(rest, b) ? rest + b : rest;
}

template <class T>
JAGGED_HOST_DEVICE T floor_divide(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (b == 0) return a / b;
    // Not floor(a / b), since that quotient may round up to a whole number.
    const T rest = std::fmod(a, b);
    return static_cast<T>(std::rint((double{a} - rest) / b) - (rounded_up(rest, b) ? 1 : 0));
  } else {
    if (b == 0 || b == -1) return wrapping(a) * wrapping(b);
    return a / b - (rounded_up<T>(a % b, b) ? 1 : 0);
  }
}

template <class T>
JAGGED_HOST_DEVICE T trunc_divide(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return std::trunc(a / b);
  } else {
    return b == 0 || b == -1 ? wrapping(a) * wrapping(b) : a / b;
  }
}

template <std::floating_point T>
JAGGED_HOST_DEVICE T softplus(T x) {
  return maximum<T>(x, 0) + std::log1p(std::exp(-std::fabs(x)));
}

template <class T>
JAGGED_HOST_DEVICE T pow(T base, T exponent) {
  if constexpr (std::floating_point<T>) {
    return std::pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    decltype(wrapping(base)) power = 1;
    for (auto square = wrapping(base), left = wrapping(exponent); left != 0; left /= 2) {
      if (left % 2 != 0) power *= square;
      square *= square;
    }
    return power;
  }
}

template <std::floating_point T, class Visit>
JAGGED_HOST_DEVICE auto visit_own_function(Elementwise function, const Visit& visit) {
  switch (function) {
    case Elementwise::abs: return visit([](T x) { return std::fabs(x); });
    case Elementwise::floor: return visit([](T x) { return std::floor(x); });
    case Elementwise::ceil: return visit([](T x) { return std::ceil(x); });
    case Elementwise::round: return visit([](T x) { return std::rint(x); });
    case Elementwise::trunc: return visit([](T x) { return std::trunc(x); });
    case Elementwise::exp: return visit([](T x) { return std::exp(x); });
    case Elementwise::expm1: return visit([](T x) { return std::expm1(x); });
    case Elementwise::log: return visit([](T x) { return std::log(x); });
    case Elementwise::log1p: return visit([](T x) { return std::log1p(x); });
    case Elementwise::sqrt: return visit([](T x) { return std::sqrt(x); });
    case Elementwise::rsqrt: return visit([](T x) { return 1 / std::sqrt(x); });
    case Elementwise::reciprocal: return visit([](T x) { return 1 / x; });
    case Elementwise::sin: return visit([](T x) { return std::sin(x); });
    case Elementwise::cos: return visit([](T x) { return std::cos(x); });
    case Elementwise::erf: return visit([](T x) { return std::erf(x); });
    case Elementwise::tanh: return visit([](T x) { return std::tanh(x); });
    case Elementwise::sigmoid: return visit([](T x) { return sigmoid(x); });
    case Elementwise::softplus: return visit([](T x) { return softplus(x); });
    case Elementwise::logsigmoid: return visit([](T x) { return -softplus(-x); });
    case Elementwise::isfinite: return visit([](T x) -> T { return std::isfinite(x); });
    case Elementwise::div: return visit([](T a, T b) { return a / b; });
    default: return visit_activation<T>(function, visit);
  }
}

template <std::integral T, class Visit>
JAGGED_HOST_DEVICE auto visit_own_function(Elementwise function, const Visit& visit) {
  switch (function) {
    case Elementwise::abs: return visit([](T x) -> T { return x < 0 ? -wrapping(x) : x; });
    case Elementwise::relu: return visit([](T x) { return maximum<T>(x, 0); });
    case Elementwise::isfinite: return visit([](T) -> T { return 1; });
    case Elementwise::bitwise_not: return visit([](T x) { return ~x; });
    case Elementwise::bitwise_and: return visit([](T a, T b) { return a & b; });
    case Elementwise::bitwise_or: return visit([](T a, T b) { return a | b; });
    case Elementwise::bitwise_xor: return visit([](T a, T b) { return a ^ b; });
    // The four ways to round.
    default: return visit([](T x) { return x; });
  }
}

// Calls visit(f), where f takes one, two or three T and gives a T.
template <class T, class Visit>
JAGGED_HOST_DEVICE auto visit_function(Elementwise function, const Visit& visit) {
  switch (function) {
    case Elementwise::neg: return visit([](T x) -> T { return -wrapping(x); });
    case Elementwise::sign: return visit([](T x) -> T { return x > 0 ? 1 : x < 0 ? -1 : x; });
    case Elementwise::isnan: return visit([](T x) -> T { return is_nan(x); });
    case Elementwise::logical_not: return visit([](T x) -> T { return x == 0; });
    case Elementwise::add: return visit([](T a, T b) -> T { return wrapping(a) + wrapping(b); });
    case Elementwise::sub: return visit([](T a, T b) -> T { return wrapping(a) - wrapping(b); });
    case Elementwise::mul: return visit([](T a, T b) -> T { return wrapping(a) * wrapping(b); });
    case Elementwise::floor_divide: return visit([](T a, T b) { return floor_divide(a, b); });
    case Elementwise::trunc_divide: return visit([](T a, T b) { return trunc_divide(a, b); });
    case Elementwise::remainder: return visit([](T a, T b) { return remainder(a, b); });
    case Elementwise::pow: return visit([](T a, T b) { return pow(a, b); });
    case Elementwise::minimum: return visit([](T a, T b) { return minimum(a, b); });
    case Elementwise::maximum: return visit([](T a, T b) { return maximum(a, b); });
    case Elementwise::eq: return visit([](T a, T b) -> T { return a == b; });
    case Elementwise::ne: return visit([](T a, T b) -> T { return a != b; });
    case Elementwise::lt: return visit([](T a, T b) -> T { return a < b; });
    case Elementwise::le: return visit([](T a, T b) -> T { return a <= b; });
    case Elementwise::gt: return visit([](T a, T b) -> T { return a > b; });
    case Elementwise::ge: return visit([](T a, T b) -> T { return a >= b; });
    case Elementwise::logical_and: return visit([](T a, T b) -> T { return a != 0 && b != 0; });
    case Elementwise::logical_or: return visit([](T a, T b) -> T { return a != 0 || b != 0; });
    case Elementwise::logical_xor: return visit([](T a, T b) -> T { return (a != 0) != (b != 0); });
    case Elementwise::where: return visit([](T is, T a, T b) { return is != 0 ? a : b; });
    case Elementwise::clamp:
      return visit([](T x, T min, T max) { return minimum(maximum(x, min), max); });
    default: return visit_own_function<T>(function, visit);
  }
}

// How many numbers such an f takes.
template <class F, class T>
inline constexpr int kArity = std::invocable<F, T>      ? 1
                              : std::invocable<F, T, T> ? 2
                                                        : 3;

// f of input(0), input(1) and input(2), or of as many as it takes.
template <class T, class F, class Input>
JAGGED_HOST_DEVICE T call(const F& f, const Input& input) {
  if constexpr (kArity<F, T> == 1) {
    return f(input(0));
  } else if constexpr (kArity<F, T> == 2) {
    return f(input(0), input(1));
  } else {
    return f(input(0), input(1), input(2));
  }
}

}  // namespace jagged::kernels::scalar
