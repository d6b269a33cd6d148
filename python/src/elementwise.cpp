// Elementwise operations and operators, and the rotary embedding.

#include "bindings.h"
#include "exact_number.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using detail::Elementwise;

using Dense = std::variant<TensorLike, ExactNumber>;
using Any = std::variant<JaggedTensor, TensorLike, ExactNumber>;
using Condition = std::variant<JaggedTensor, TensorLike>;
using AnyOrNested = std::variant<NestedTensor, JaggedTensor, TensorLike, ExactNumber>;

detail::Argument argument(const TensorLike& x) { return &*x; }
detail::Argument argument(const ExactNumber& x) {
  if (x.size) return *x.size;
  if (!x.number) throw InvalidArgument("an integer operand does not fit in i64");
  return std::visit([](auto number) { return detail::argument(number); }, *x.number);
}
template <class T>
auto argument(const T& x) {
  return detail::argument(x);
}
template <class... T>
detail::Argument argument(const std::variant<T...>& x) {
  return std::visit([](const auto& held) { return argument(held); }, x);
}
detail::NestedArgument argument(const AnyOrNested& x) {
  return std::visit([](const auto& held) -> detail::NestedArgument { return argument(held); }, x);
}

template <class... T>
auto compute(Elementwise function, const T&... operands) {
  if constexpr ((std::same_as<T, NestedTensor> || ...)) {
    return detail::nested_elementwise(function, {argument(operands)...});
  } else if constexpr ((std::same_as<T, JaggedTensor> || ...)) {
    return detail::jagged_elementwise(function, {argument(operands)...});
  } else {
    return detail::dense_elementwise(function, {argument(operands)...});
  }
}

// One overload: the operands' types decide the result's.
template <class... T>
auto taking(Elementwise function) {
  return [function](const T&... operands) { return compute(function, operands...); };
}

struct Operator {
  Elementwise function;
  const char* method;
  // With the operands swapped.
  const char* reflected = nullptr;
};

constexpr Operator kUnary[] = {{Elementwise::neg, "__neg__"},
                               {Elementwise::abs, "__abs__"},
                               {Elementwise::bitwise_not, "__invert__"}};

constexpr Operator kBinary[] = {{Elementwise::add, "__add__", "__radd__"},
                                {Elementwise::sub, "__sub__", "__rsub__"},
                                {Elementwise::mul, "__mul__", "__rmul__"},
                                {Elementwise::div, "__truediv__", "__rtruediv__"},
                                {Elementwise::floor_divide, "__floordiv__", "__rfloordiv__"},
                                {Elementwise::remainder, "__mod__", "__rmod__"},
                                {Elementwise::pow, "__pow__", "__rpow__"},
                                {Elementwise::bitwise_and, "__and__", "__rand__"},
                                {Elementwise::bitwise_or, "__or__", "__ror__"},
                                {Elementwise::bitwise_xor, "__xor__", "__rxor__"},
                                {Elementwise::eq, "__eq__"},
                                {Elementwise::ne, "__ne__"},
                                {Elementwise::lt, "__lt__"},
                                {Elementwise::le, "__le__"},
                                {Elementwise::gt, "__gt__"},
                                {Elementwise::ge, "__ge__"}};

template <class AnyTensor, class Other, class Left>
void def_operators() {
  auto type = class_of<AnyTensor>();
  for (const Operator& op : kUnary)
    type.def(op.method, taking<AnyTensor>(op.function), WithoutGil());
  for (const Operator& op : kBinary) {
    type.def(op.method, taking<AnyTensor, Other>(op.function), nb::is_operator(), WithoutGil());
    if (op.reflected == nullptr) continue;
    type.def(
        op.reflected,
        [function = op.function](const AnyTensor& b, const Left& a) {
          return compute(function, a, b);
        },
        nb::is_operator(), WithoutGil());
  }
}

void def_unary(nb::module_& m, const char* name, Elementwise function) {
  m.def(name, taking<JaggedTensor>(function), "x"_a, WithoutGil());
  m.def(name, taking<TensorLike>(function), "x"_a, WithoutGil());
  m.def(name, taking<NestedTensor>(function), "x"_a, WithoutGil());
}

void def_binary(nb::module_& m, const char* name, Elementwise function) {
  m.def(name, taking<JaggedTensor, Any>(function), "a"_a, "b"_a, WithoutGil());
  m.def(name, taking<Dense, JaggedTensor>(function), "a"_a, "b"_a, WithoutGil());
  m.def(name, taking<Dense, Dense>(function), "a"_a, "b"_a, WithoutGil());
  m.def(name, taking<NestedTensor, AnyOrNested>(function), "a"_a, "b"_a, WithoutGil());
  m.def(name, taking<Any, NestedTensor>(function), "a"_a, "b"_a, WithoutGil());
}

template <class A, class B>
void def_rounded_div(nb::module_& m) {
  m.def(
      "div",
      [](const A& a, const B& b, const std::optional<std::string>& mode) {
        if (!mode) return compute(Elementwise::div, a, b);
        return compute(choose<Elementwise>("rounding_mode", *mode,
                                           {{"floor", Elementwise::floor_divide},
                                            {"trunc", Elementwise::trunc_divide}}),
                       a, b);
      },
      "a"_a, "b"_a, nb::kw_only(), "rounding_mode"_a.none(), WithoutGil());
}

// These come before the reductions of their names, which would read an array as dimensions.
template <class A, class B>
void def_extremes(nb::module_& m) {
  m.def("max", taking<A, B>(Elementwise::maximum), "x"_a, "other"_a, WithoutGil(), "As maximum.");
  m.def("min", taking<A, B>(Elementwise::minimum), "x"_a, "other"_a, WithoutGil(), "As minimum.");
}

template <class X, class Mask>
void def_masked_fill(nb::module_& m) {
  m.def(
      "masked_fill",
      [](const X& x, const Mask& mask, const ScalarLike& value) {
        return masked_fill(unwrapped(x), unwrapped(mask), *value);
      },
      "x"_a, "mask"_a, "value"_a, WithoutGil(), "x, with the value where the mask is true.");
}

void bind_replacing(nb::module_& m) {
  using Number = const std::optional<Real>&;
  def_masked_fill<JaggedTensor, JaggedTensor>(m);
  def_masked_fill<JaggedTensor, TensorLike>(m);
  def_masked_fill<TensorLike, TensorLike>(m);
  def_masked_fill<NestedTensor, NestedTensor>(m);
  def_for_all<Number, Number, Number>(
      m, "nan_to_num",
      [](const auto& x, Number nan, Number posinf, Number neginf) {
        return nan_to_num(
            x, {optional_real(nan).value_or(0), optional_real(posinf), optional_real(neginf)});
      },
      "nan"_a.none() = 0.0, "posinf"_a = nb::none(), "neginf"_a = nb::none(),
      "Replaces NaN, and by default the infinities with the nearest finite numbers.");
  def_for_all<const TensorLike&, bool>(
      m, "bucketize",
      [](const auto& x, const TensorLike& boundaries, bool right) {
        return bucketize(x, *boundaries, {right});
      },
      "boundaries"_a, nb::kw_only(), "right"_a = false,
      "How many of the boundaries are below each element.");
}

void bind_functions(nb::module_& m) {
#define JAGGED_UNARY(name, dtypes) def_unary(m, #name, Elementwise::name);
#define JAGGED_BINARY(name, dtypes) def_binary(m, #name, Elementwise::name);
#define JAGGED_OTHER(name, dtypes, operands)
#include <jagged/elementwise_functions.h>
  def_for_all<const std::string&>(
      m, "gelu",
      [](const auto& x, const std::string& approximate) {
        return gelu(
            x, {choose<Approximate>("approximate", approximate,
                                    {{"none", Approximate::none}, {"tanh", Approximate::tanh}})});
      },
      nb::kw_only(), "approximate"_a = "none");
  def_for_all<const Real&, const Real&>(
      m, "softplus",
      [](const auto& x, const Real& beta, const Real& threshold) {
        return softplus(x, {*beta, *threshold});
      },
      "beta"_a = SoftplusOptions().beta, "threshold"_a = SoftplusOptions().threshold);
  def_rounded_div<JaggedTensor, Any>(m);
  def_rounded_div<Dense, JaggedTensor>(m);
  def_rounded_div<Dense, Dense>(m);
  def_rounded_div<NestedTensor, AnyOrNested>(m);
  def_rounded_div<Any, NestedTensor>(m);
  def_extremes<JaggedTensor, JaggedTensor>(m);
  def_extremes<JaggedTensor, TensorLike>(m);
  def_extremes<TensorLike, JaggedTensor>(m);
  def_extremes<TensorLike, TensorLike>(m);
  def_extremes<NestedTensor, NestedTensor>(m);
  def_extremes<NestedTensor, TensorLike>(m);
}

template <class First, class Second, class Third>
void def_where(nb::module_& m) {
  m.def("where", taking<First, Second, Third>(Elementwise::where), "condition"_a, "a"_a, "b"_a,
        WithoutGil());
}

template <class X, class Bound>
void def_clamp(nb::module_& m) {
  m.def(
      "clamp",
      [](const X& x, const std::optional<Bound>& min, const std::optional<Bound>& max) {
        if (min && max) return compute(Elementwise::clamp, x, *min, *max);
        if (min) return compute(Elementwise::maximum, x, *min);
        if (max) return compute(Elementwise::minimum, x, *max);
        throw InvalidArgument("clamp: give min, max or both");
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none(), WithoutGil());
}

void bind_rotary(nb::module_& m) {
  using Positions = std::optional<std::variant<JaggedTensor, TensorLike>>;
  m.def(
      "rotary_frequencies",
      [](const SymInt& width, const Real& base, const OptionalDevice& device) {
        return rotary_frequencies(width, *base, or_current(device));
      },
      "width"_a, "base"_a = 10000.0, "device"_a = nb::none(), WithoutGil(),
      "f32[width / 2]: base^(-2i / width).");
  def_for_both<const TensorLike&, const std::string&, const Positions&, const Real&>(
      m, "rotary_embedding",
      [](const auto& x, const TensorLike& frequencies, const std::string& pairing,
         const Positions& positions, const Real& scale) {
        RotaryOptions options{
            .pairing = choose<Pairing>(
                "pairing", pairing, {{"halves", Pairing::halves}, {"adjacent", Pairing::adjacent}}),
            .scale = *scale};
        if (positions && positions->index() == 0) options.positions = std::get<0>(*positions);
        if (positions && positions->index() == 1) options.positions = *std::get<1>(*positions);
        return rotary_embedding(x, *frequencies, options);
      },
      "frequencies"_a, nb::kw_only(), "pairing"_a = "halves", "positions"_a = nb::none(),
      "scale"_a = 1.0, "Turns pair i of each head by position * frequencies[i].");
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  def_operators<JaggedTensor, Any, Dense>();
  def_operators<NestedTensor, AnyOrNested, Any>();
  // NumPy then leaves `array + batch` to the reflected operator.
  nb::type<JaggedTensor>().attr("__array_priority__") = 2000;
  nb::type<NestedTensor>().attr("__array_priority__") = 2000;
  // With an array on the left, `array += tensor` would rebind the name and leave the array as it
  // was.
  def_operators<Tensor, Dense, ExactNumber>();
  bind_functions(module);
  def_where<JaggedTensor, Any, Any>(module);
  def_where<TensorLike, JaggedTensor, Any>(module);
  def_where<TensorLike, Dense, JaggedTensor>(module);
  def_where<TensorLike, Dense, Dense>(module);
  def_where<NestedTensor, AnyOrNested, AnyOrNested>(module);
  def_where<Condition, NestedTensor, AnyOrNested>(module);
  def_where<Condition, Any, NestedTensor>(module);
  def_clamp<JaggedTensor, Any>(module);
  def_clamp<NestedTensor, AnyOrNested>(module);
  def_clamp<TensorLike, Dense>(module);
  bind_replacing(module);
  bind_rotary(module);
}

}  // namespace jagged::python
