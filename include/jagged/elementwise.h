#pragma once

#include <cstdint>
#include <optional>

#include "jagged/detail/elementwise.h"

// Operations on each element. An operand is a Tensor, a JaggedTensor or a number, and the result is
// a JaggedTensor if any operand is one. Shapes broadcast and dtypes promote as in PyTorch: against
// [B, j, D], a dense [D] is shared by all tokens, and [B, 1, D] has a row for each sequence.
namespace jagged {
#pragma GCC visibility push(default)

#define JAGGED_DEFINE_UNARY(name, function)                       \
  template <detail::AnyTensor T>                                  \
  T name(const T& x) {                                            \
    return detail::elementwise(detail::Elementwise::function, x); \
  }
#define JAGGED_DEFINE_BINARY(name, function)                         \
  template <class A, class B>                                        \
  requires detail::Operands<A, B>                                    \
  auto name(const A& a, const B& b) {                                \
    return detail::elementwise(detail::Elementwise::function, a, b); \
  }

#define JAGGED_UNARY(name, dtypes) JAGGED_DEFINE_UNARY(name, name)
#define JAGGED_BINARY(name, dtypes) JAGGED_DEFINE_BINARY(name, name)
#define JAGGED_OTHER(name, dtypes, operands)
#include "jagged/elementwise_functions.h"

JAGGED_DEFINE_BINARY(operator+, add)
JAGGED_DEFINE_BINARY(operator-, sub)
JAGGED_DEFINE_BINARY(operator*, mul)
JAGGED_DEFINE_BINARY(operator/, div)
JAGGED_DEFINE_BINARY(operator%, remainder)
JAGGED_DEFINE_UNARY(operator-, neg)
JAGGED_DEFINE_BINARY(operator==, eq)
JAGGED_DEFINE_BINARY(operator!=, ne)
JAGGED_DEFINE_BINARY(operator<, lt)
JAGGED_DEFINE_BINARY(operator<=, le)
JAGGED_DEFINE_BINARY(operator>, gt)
JAGGED_DEFINE_BINARY(operator>=, ge)
JAGGED_DEFINE_BINARY(operator&, bitwise_and)
JAGGED_DEFINE_BINARY(operator|, bitwise_or)
JAGGED_DEFINE_BINARY(operator^, bitwise_xor)
JAGGED_DEFINE_UNARY(operator~, bitwise_not)

#undef JAGGED_DEFINE_UNARY
#undef JAGGED_DEFINE_BINARY

enum class Approximate : uint8_t { none, tanh };

struct GeluOptions {
  Approximate approximate = Approximate::none;
};

template <detail::AnyTensor T>
T gelu(const T& x, const GeluOptions& options = {}) {
  const bool is_exact = options.approximate == Approximate::none;
  return detail::elementwise(is_exact ? detail::Elementwise::gelu : detail::Elementwise::gelu_tanh,
                             x);
}

enum class RoundingMode : uint8_t { none, floor, trunc };

struct DivOptions {
  // With one, integers stay integers.
  RoundingMode rounding_mode = RoundingMode::none;
};

template <class A, class B>
requires detail::Operands<A, B>
auto div(const A& a, const B& b, const DivOptions& options) {
  if (options.rounding_mode == RoundingMode::none) return div(a, b);
  if (options.rounding_mode == RoundingMode::floor) return floor_divide(a, b);
  return detail::elementwise(detail::Elementwise::trunc_divide, a, b);
}

// a where the bool `condition` is true, and b elsewhere.
template <detail::AnyTensor Condition, class A, class B>
requires detail::Operands<Condition, A, B>
auto where(const Condition& condition, const A& a, const B& b) {
  return detail::elementwise(detail::Elementwise::where, condition, a, b);
}

// minimum(maximum(x, min), max).
template <detail::AnyTensor T, class Min, class Max>
requires detail::Operands<T, Min, Max>
auto clamp(const T& x, const Min& min, const Max& max) {
  return detail::elementwise(detail::Elementwise::clamp, x, min, max);
}

struct SoftplusOptions {
  double beta = 1;
  // Where beta * x is larger, the result is x. From 20 on, float32 shows no difference.
  double threshold = 20;
};

// log(1 + exp(beta * x)) / beta, without its overflow.
template <detail::AnyTensor T>
T softplus(const T& x, const SoftplusOptions& options = {}) {
  constexpr auto kSoftplus = detail::Elementwise::softplus;
  if (options.beta == 1 && options.threshold >= SoftplusOptions().threshold) {
    return detail::elementwise(kSoftplus, x);
  }
  const T scaled = x * options.beta;
  return where(scaled > options.threshold, x,
               detail::elementwise(kSoftplus, scaled) / options.beta);
}

// x, with `value` where the bool `mask` is true. The mask broadcasts to x, and x's dtype must be
// able to hold the value.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Scalar& value);
JaggedTensor masked_fill(const JaggedTensor& x, const Tensor& mask, const Scalar& value);
JaggedTensor masked_fill(const JaggedTensor& x, const JaggedTensor& mask, const Scalar& value);

// What takes the place of each. An infinity becomes by default the dtype's nearest finite number.
struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf = {};
  std::optional<double> neginf = {};
};

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});
JaggedTensor nan_to_num(const JaggedTensor& x, const NanToNumOptions& options = {});

struct BucketizeOptions {
  // Whether a boundary that equals an element counts too.
  bool right = false;
};

// i64: how many of the `boundaries`, [N] in any order, are below each element. NaN gives N.
Tensor bucketize(const Tensor& x, const Tensor& boundaries, const BucketizeOptions& options = {});
JaggedTensor bucketize(const JaggedTensor& x, const Tensor& boundaries,
                       const BucketizeOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
