#pragma once

#include <concepts>
#include <initializer_list>
#include <variant>

#include "jagged/elementwise.h"
#include "jagged/reductions.h"
#include "jagged/value.h"

namespace jagged {

// A Tensor or a JaggedTensor, so that a gradient rule is written once for both. As an operand of an
// elementwise function it may also be a number.
class Array {
 public:
  Array(Tensor x) : held_(std::move(x)) {}
  Array(JaggedTensor x) : held_(std::move(x)) {}
  explicit Array(const Value& value);
  template <detail::AnyNumber Number>
  explicit Array(const Number& number) {
    if constexpr (std::same_as<Number, SymInt>) {
      held_ = number;
    } else {
      held_ = Scalar(number);
    }
  }

  bool is_number() const { return held_.index() > 1; }
  // Null for any other kind.
  const JaggedTensor* batch() const { return std::get_if<JaggedTensor>(&held_); }
  const Scalar* scalar() const { return std::get_if<Scalar>(&held_); }
  const Tensor& dense() const { return std::get<Tensor>(held_); }
  const JaggedTensor& jagged() const { return std::get<JaggedTensor>(held_); }
  template <class AnyTensor>
  const AnyTensor& as() const {
    return std::get<AnyTensor>(held_);
  }
  detail::Argument argument() const;

  // The rest is not for numbers.

  Value value() const { return batch() != nullptr ? Value(jagged()) : Value(dense()); }
  const Tensor& values() const { return batch() != nullptr ? batch()->values() : dense(); }
  DType dtype() const { return values().dtype(); }
  Device device() const { return values().device(); }
  int64_t dim() const { return batch() != nullptr ? batch()->dim() : dense().dim(); }
  Shape sizes() const { return batch() != nullptr ? batch()->sizes() : dense().sizes(); }
  SymInt size(int64_t dim) const {
    return batch() != nullptr ? batch()->size(dim) : dense().size(dim);
  }
  bool is_ragged_in(int64_t dim) const {
    return batch() != nullptr && dim == batch()->ragged_dim();
  }

  template <class Function>
  Array visit(const Function& function) const {
    return batch() != nullptr ? Array(function(jagged())) : Array(function(dense()));
  }

  friend std::string describe(const Array& x);

 private:
  std::variant<Tensor, JaggedTensor, SymInt, Scalar> held_;
};

// Whether it is a Tensor or a JaggedTensor, and one of floats.
bool has_elements(const Value& value);
bool holds_floats(const Value& value);

// Throws unless broadcasting x against `like` gives like's shape. `what` names x in the message.
void check_broadcasts_to(std::string_view operation, std::string_view what, const Array& x,
                         const Array& like);

Array apply_elementwise(detail::Elementwise function, std::span<const detail::Argument> arguments);

#define JAGGED_ON_ARRAYS(name, function)                                            \
  template <class... T>                                                             \
  requires(std::same_as<T, Array> || ...) Array name(const T&... operands) {        \
    return apply_elementwise(detail::Elementwise::function,                         \
                             std::initializer_list{Array(operands).argument()...}); \
  }
#define JAGGED_ARRAY_OPERATOR(sign, function)                                                 \
  JAGGED_ON_ARRAYS(function, function)                                                        \
  template <class A, class B>                                                                 \
  requires std::same_as<A, Array> || std::same_as<B, Array> Array operator sign(const A& a,   \
                                                                                const B& b) { \
    return function(a, b);                                                                    \
  }

JAGGED_ARRAY_OPERATOR(+, add)
JAGGED_ARRAY_OPERATOR(-, sub)
JAGGED_ARRAY_OPERATOR(*, mul)
JAGGED_ARRAY_OPERATOR(/, div)
JAGGED_ARRAY_OPERATOR(<, lt)
JAGGED_ARRAY_OPERATOR(<=, le)
JAGGED_ARRAY_OPERATOR(&, bitwise_and)
JAGGED_ARRAY_OPERATOR(|, bitwise_or)
JAGGED_ON_ARRAYS(eq, eq)
JAGGED_ON_ARRAYS(where, where)
JAGGED_ON_ARRAYS(maximum, maximum)
JAGGED_ON_ARRAYS(floor_divide, floor_divide)
JAGGED_ON_ARRAYS(pow, pow)
JAGGED_ON_ARRAYS(isnan, isnan)
JAGGED_ON_ARRAYS(neg, neg)
JAGGED_ON_ARRAYS(sign, sign)
JAGGED_ON_ARRAYS(exp, exp)
JAGGED_ON_ARRAYS(log, log)
JAGGED_ON_ARRAYS(sqrt, sqrt)
JAGGED_ON_ARRAYS(sin, sin)
JAGGED_ON_ARRAYS(cos, cos)
JAGGED_ON_ARRAYS(erf, erf)
JAGGED_ON_ARRAYS(sigmoid, sigmoid)
JAGGED_ON_ARRAYS(logsigmoid, logsigmoid)
JAGGED_ON_ARRAYS(isfinite, isfinite)

#undef JAGGED_ARRAY_OPERATOR
#undef JAGGED_ON_ARRAYS

Array to(const Array& x, DType dtype);
inline Array widened(const Array& x) { return to(x, DType::float32); }
Array clone(const Array& x);
Array contiguous(const Array& x);
Array stop_gradient(const Array& x);
Array squeeze(const Array& x, Dim dim);
Array unsqueeze(const Array& x, Dim dim);
Array reshape(const Array& x, const Shape& shape);
// The table's row for each id.
Array embedding(const Array& ids, const Tensor& table);
// Zeros of i64, whose call is an error wherever `is_wrong` holds. The error names `demand`.
Array zeros_unless(const Array& is_wrong, std::string_view demand);
// i64[B], on x's device: where each sequence starts among the packed values.
Tensor packed_starts(const JaggedTensor& x);
// Along any dimension but a batch's first, which stays with size 1. `reduce` stands for all the
// overloads of a reduction.
template <class Reduce>
Array kept_along(const Array& x, int64_t dim, const Reduce& reduce) {
  constexpr ReduceOptions kKeep = {.keepdim = true};
  if (x.is_ragged_in(dim)) return reduce(x.jagged(), kRaggedDim, kKeep);
  return x.visit([&](const auto& own) { return reduce(own, dim, kKeep); });
}
Array sum_along(const Array& x, int64_t dim);

}  // namespace jagged
