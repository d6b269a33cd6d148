#pragma once

#include <cstdint>

#include "jagged/detail/elementwise.h"

// Operations on each element. An operand is a Tensor, a JaggedTensor or a number, and the result is
// a JaggedTensor if any operand is one. Shapes broadcast and dtypes promote as in PyTorch: against
// [B, j, D], a dense [D] is shared by all tokens, and [B, 1, D] has a row for each sequence.
namespace jagged {
#pragma GCC visibility push(default)

#define JAGGED_UNARY(name, function)                           \
  template <detail::AnyTensor T>                               \
  T name(const T& x) {                                         \
    return detail::elementwise(detail::Function::function, x); \
  }
#define JAGGED_BINARY(name, function)                             \
  template <class A, class B>                                     \
  requires detail::Operands<A, B>                                 \
  auto name(const A& a, const B& b) {                             \
    return detail::elementwise(detail::Function::function, a, b); \
  }

// Integers wrap around. div gives floats; floor_divide and remainder round down, and throw for an
// integer divisor of 0.
JAGGED_BINARY(add, add)
JAGGED_BINARY(sub, sub)
JAGGED_BINARY(mul, mul)
JAGGED_BINARY(div, div)
JAGGED_BINARY(floor_divide, floor_divide)
JAGGED_BINARY(remainder, remainder)
JAGGED_BINARY(pow, pow)
JAGGED_UNARY(neg, neg)
JAGGED_BINARY(operator+, add)
JAGGED_BINARY(operator-, sub)
JAGGED_BINARY(operator*, mul)
JAGGED_BINARY(operator/, div)
JAGGED_BINARY(operator%, remainder)
JAGGED_UNARY(operator-, neg)

// These give bool.
JAGGED_BINARY(eq, eq)
JAGGED_BINARY(ne, ne)
JAGGED_BINARY(lt, lt)
JAGGED_BINARY(le, le)
JAGGED_BINARY(gt, gt)
JAGGED_BINARY(ge, ge)
JAGGED_BINARY(operator==, eq)
JAGGED_BINARY(operator!=, ne)
JAGGED_BINARY(operator<, lt)
JAGGED_BINARY(operator<=, le)
JAGGED_BINARY(operator>, gt)
JAGGED_BINARY(operator>=, ge)
JAGGED_BINARY(logical_and, logical_and)
JAGGED_BINARY(logical_or, logical_or)
JAGGED_BINARY(logical_xor, logical_xor)
JAGGED_UNARY(logical_not, logical_not)
JAGGED_UNARY(isnan, isnan)
JAGGED_UNARY(isfinite, isfinite)

// For bools and integers.
JAGGED_BINARY(bitwise_and, bitwise_and)
JAGGED_BINARY(bitwise_or, bitwise_or)
JAGGED_BINARY(bitwise_xor, bitwise_xor)
JAGGED_UNARY(bitwise_not, bitwise_not)
JAGGED_BINARY(operator&, bitwise_and)
JAGGED_BINARY(operator|, bitwise_or)
JAGGED_BINARY(operator^, bitwise_xor)
JAGGED_UNARY(operator~, bitwise_not)

// These keep NaN. round takes ties to even.
JAGGED_BINARY(minimum, minimum)
JAGGED_BINARY(maximum, maximum)
JAGGED_UNARY(abs, abs)
JAGGED_UNARY(sign, sign)
JAGGED_UNARY(floor, floor)
JAGGED_UNARY(ceil, ceil)
JAGGED_UNARY(round, round)
JAGGED_UNARY(relu, relu)

// These give float32 for integers and bools.
JAGGED_UNARY(exp, exp)
JAGGED_UNARY(expm1, expm1)
JAGGED_UNARY(log, log)
JAGGED_UNARY(log1p, log1p)
JAGGED_UNARY(sqrt, sqrt)
JAGGED_UNARY(rsqrt, rsqrt)
JAGGED_UNARY(reciprocal, reciprocal)
JAGGED_UNARY(sin, sin)
JAGGED_UNARY(cos, cos)
JAGGED_UNARY(erf, erf)
JAGGED_UNARY(tanh, tanh)
JAGGED_UNARY(sigmoid, sigmoid)
JAGGED_UNARY(silu, silu)

#undef JAGGED_UNARY
#undef JAGGED_BINARY

enum class Approximate : uint8_t { none, tanh };

struct GeluOptions {
  Approximate approximate = Approximate::none;
};

template <detail::AnyTensor T>
T gelu(const T& x, const GeluOptions& options = {}) {
  const bool is_exact = options.approximate == Approximate::none;
  return detail::elementwise(is_exact ? detail::Function::gelu : detail::Function::gelu_tanh, x);
}

// a where the bool `condition` is true, and b elsewhere.
template <detail::AnyTensor Condition, class A, class B>
requires detail::Operands<Condition, A, B>
auto where(const Condition& condition, const A& a, const B& b) {
  return detail::elementwise(detail::Function::where, condition, a, b);
}

// minimum(maximum(x, min), max).
template <detail::AnyTensor T, class Min, class Max>
requires detail::Operands<T, Min, Max>
auto clamp(const T& x, const Min& min, const Max& max) {
  return detail::elementwise(detail::Function::clamp, x, min, max);
}

#pragma GCC visibility pop
}  // namespace jagged
