#pragma once

#include <cstdint>

namespace jagged::detail {
#pragma GCC visibility push(default)

// How the templates of elementwise.h name an operation to the library. Not for users.
enum class Function : uint8_t {
  neg,
  abs,
  sign,
  relu,
  floor,
  ceil,
  round,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  reciprocal,
  sin,
  cos,
  erf,
  tanh,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  isnan,
  isfinite,
  logical_not,
  bitwise_not,
  add,
  sub,
  mul,
  div,
  floor_divide,
  remainder,
  pow,
  minimum,
  maximum,
  eq,
  ne,
  lt,
  le,
  gt,
  ge,
  logical_and,
  logical_or,
  logical_xor,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  where,
  clamp,
};

#pragma GCC visibility pop
}  // namespace jagged::detail
