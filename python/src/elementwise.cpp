// Elementwise operations and operators, and the rotary embedding.

#include "bindings.h"
#include "exact_number.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using detail::Function;

using Dense = std::variant<TensorLike, ExactNumber>;
using Any = std::variant<JaggedTensor, TensorLike, ExactNumber>;

detail::Argument argument(const TensorLike& x) { return &*x; }
detail::Argument argument(const ExactNumber& x) {
  if (x.size) return *x.size;
  if (!x.number) throw InvalidArgument("an integer operand does not fit in i64");
  return std::visit([](auto number) { return detail::argument(number); }, *x.number);
}
template <class T>
detail::Argument argument(const T& x) {
  return detail::argument(x);
}
template <class... T>
detail::Argument argument(const std::variant<T...>& x) {
  return std::visit([](const auto& held) { return argument(held); }, x);
}

template <class... T>
auto compute(Function function, const T&... operands) {
  if constexpr ((std::same_as<T, JaggedTensor> || ...)) {
    return detail::jagged_elementwise(function, {argument(operands)...});
  } else {
    return detail::dense_elementwise(function, {argument(operands)...});
  }
}

// One overload: the operands' types decide the result's.
template <class... T>
auto taking(Function function) {
  return [function](const T&... operands) { return compute(function, operands...); };
}

struct Named {
  Function function;
  const char* name;
  // The operator, and the one with its operands swapped.
  const char* method = nullptr;
  const char* reflected = nullptr;
};

#define NAMED(function, ...) \
  Named { Function::function, #function, __VA_ARGS__ }

constexpr Named kUnary[] = {NAMED(neg, "__neg__"),
                            NAMED(abs, "__abs__"),
                            NAMED(bitwise_not, "__invert__"),
                            NAMED(sign),
                            NAMED(relu),
                            NAMED(floor),
                            NAMED(ceil),
                            NAMED(round),
                            NAMED(exp),
                            NAMED(expm1),
                            NAMED(log),
                            NAMED(log1p),
                            NAMED(sqrt),
                            NAMED(rsqrt),
                            NAMED(reciprocal),
                            NAMED(sin),
                            NAMED(cos),
                            NAMED(erf),
                            NAMED(tanh),
                            NAMED(sigmoid),
                            NAMED(silu),
                            NAMED(isnan),
                            NAMED(isfinite),
                            NAMED(logical_not)};

constexpr Named kBinary[] = {NAMED(add, "__add__", "__radd__"),
                             NAMED(sub, "__sub__", "__rsub__"),
                             NAMED(mul, "__mul__", "__rmul__"),
                             NAMED(div, "__truediv__", "__rtruediv__"),
                             NAMED(floor_divide, "__floordiv__", "__rfloordiv__"),
                             NAMED(remainder, "__mod__", "__rmod__"),
                             NAMED(pow, "__pow__", "__rpow__"),
                             NAMED(bitwise_and, "__and__", "__rand__"),
                             NAMED(bitwise_or, "__or__", "__ror__"),
                             NAMED(bitwise_xor, "__xor__", "__rxor__"),
                             NAMED(eq, "__eq__"),
                             NAMED(ne, "__ne__"),
                             NAMED(lt, "__lt__"),
                             NAMED(le, "__le__"),
                             NAMED(gt, "__gt__"),
                             NAMED(ge, "__ge__"),
                             NAMED(minimum),
                             NAMED(maximum),
                             NAMED(logical_and),
                             NAMED(logical_or),
                             NAMED(logical_xor)};

#undef NAMED

template <class AnyTensor, class Other, class Left>
void def_operators() {
  auto type = nb::borrow<nb::class_<AnyTensor>>(nb::type<AnyTensor>());
  for (const Named& op : kUnary) {
    if (op.method != nullptr) type.def(op.method, taking<AnyTensor>(op.function), WithoutGil());
  }
  for (const Named& op : kBinary) {
    if (op.method == nullptr) continue;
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

void bind_functions(nb::module_& m) {
  for (const Named& op : kUnary) {
    m.def(op.name, taking<JaggedTensor>(op.function), "x"_a, WithoutGil());
    m.def(op.name, taking<TensorLike>(op.function), "x"_a, WithoutGil());
  }
  for (const Named& op : kBinary) {
    m.def(op.name, taking<JaggedTensor, Any>(op.function), "a"_a, "b"_a, WithoutGil());
    m.def(op.name, taking<Dense, JaggedTensor>(op.function), "a"_a, "b"_a, WithoutGil());
    m.def(op.name, taking<Dense, Dense>(op.function), "a"_a, "b"_a, WithoutGil());
  }
  def_for_both<const std::string&>(
      m, "gelu",
      [](const auto& x, const std::string& approximate) {
        return gelu(
            x, {choose<Approximate>("approximate", approximate,
                                    {{"none", Approximate::none}, {"tanh", Approximate::tanh}})});
      },
      nb::kw_only(), "approximate"_a = "none");
}

template <class First, class Second, class Third>
void def_where(nb::module_& m) {
  m.def("where", taking<First, Second, Third>(Function::where), "condition"_a, "a"_a, "b"_a,
        WithoutGil());
}

template <class X, class Bound>
void def_clamp(nb::module_& m) {
  m.def(
      "clamp",
      [](const X& x, const std::optional<Bound>& min, const std::optional<Bound>& max) {
        if (min && max) return compute(Function::clamp, x, *min, *max);
        if (min) return compute(Function::maximum, x, *min);
        if (max) return compute(Function::minimum, x, *max);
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
  // NumPy then leaves `array + batch` to the reflected operator.
  nb::type<JaggedTensor>().attr("__array_priority__") = 2000;
  // With an array on the left, `array += tensor` would rebind the name and leave the array as it
  // was.
  def_operators<Tensor, Dense, ExactNumber>();
  bind_functions(module);
  def_where<JaggedTensor, Any, Any>(module);
  def_where<TensorLike, JaggedTensor, Any>(module);
  def_where<TensorLike, Dense, JaggedTensor>(module);
  def_where<TensorLike, Dense, Dense>(module);
  def_clamp<JaggedTensor, Any>(module);
  def_clamp<TensorLike, Dense>(module);
  bind_rotary(module);
}

}  // namespace jagged::python
