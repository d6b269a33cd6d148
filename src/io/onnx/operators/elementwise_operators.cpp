#include <algorithm>
#include <cmath>
#include <numeric>

#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/factories.h"
#include "src/io/onnx/operator.h"
#include "src/ops/array.h"

namespace jagged::onnx {
namespace {

using detail::Elementwise;
using detail::Relation;

bool is_single(const Datum& x) {
  return (x.is_small_constant() || x.holds_sizes()) && std::ranges::all_of(x.sizes(), is_known_one);
}

detail::Argument as_number(const Datum& x) {
  if (x.holds_sizes()) return x.entries().value()[0];
  if (is_floating_point(x.dtype())) return Scalar(x.on(Device::cpu()).to_vector<float>()[0]);
  const int64_t value = x.entries().value()[0].value();
  return x.dtype() == DType::boolean ? detail::Argument(value != 0) : Scalar(value);
}

// Single elements go as numbers, which the passes can read.
Tensor combined(const NodeCall& call, Elementwise function, const Data& operands) {
  const auto weight = [](const Datum& x) { return std::pair(!is_single(x), x.dim()); };
  const Datum& anchor = *std::ranges::max_element(operands, {}, weight);
  const size_t first_value = function == Elementwise::where ? 1 : 0;
  const size_t end_value = function == Elementwise::pow ? 1 : operands.size();
  DType dtype = operands[first_value].dtype();
  for (size_t i = first_value; i < end_value; ++i)
    dtype = meeting_dtype(dtype, operands[i].dtype());

  std::vector<Tensor> tensors(operands.size());
  std::vector<detail::Argument> arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Datum& x = operands[i];
    const bool is_value = first_value <= i && i < end_value;
    if (&x != &anchor && i >= first_value && is_single(x) && x.dim() <= anchor.dim()) {
      arguments.push_back(as_number(x));
      continue;
    }
    const Tensor own = computable(x.on(call.device()));
    tensors[i] = is_value && is_floating_point(dtype) ? to(own, dtype) : own;
    arguments.emplace_back(&tensors[i]);
  }
  const Tensor result = apply_elementwise(function, arguments).dense();
  return result.dtype() == DType::boolean ? result : cast(result, dtype);
}

template <Elementwise kFunction, size_t kOperands>
Data plain(const NodeCall& call) {
  Data operands;
  while (operands.size() < kOperands) operands.push_back(call.datum(operands.size()));
  return {combined(call, kFunction, operands)};
}

template <Elementwise kFunction>
Data variadic(const NodeCall& call) {
  Datum all = call.datum(0);
  for (size_t i = 1; i < call.input_count(); ++i)
    all = combined(call, kFunction, {all, call.datum(i)});
  return {all};
}

Data mean_of_inputs(const NodeCall& call) {
  return {variadic<Elementwise::add>(call)[0].on(call.device()) / call.input_count()};
}

// Of integers, it rounds toward zero.
Data divide(const NodeCall& call) {
  const DType dtype = call.datum(0).dtype();
  if (is_floating_point(dtype)) return plain<Elementwise::div, 2>(call);
  const Tensor a = computable(call.tensor(0));
  const Tensor b = computable(call.tensor(1));
  return {cast(div(a, b, {RoundingMode::trunc}), dtype)};
}

// An integer to a whole power is exact, whatever the exponent's type.
Data power(const NodeCall& call) {
  const Datum& exponent = call.datum(1);
  const std::optional<Shape> whole =
      is_floating_point(call.datum(0).dtype()) ? std::nullopt : exponent.entries();
  if (!whole || exponent.holds_sizes() ||
      std::ranges::any_of(*whole, [](const SymInt& x) { return x < 0; })) {
    return plain<Elementwise::pow, 2>(call);
  }
  return {
      combined(call, Elementwise::pow, {call.datum(0), Datum::of_sizes(*whole, exponent.sizes())})};
}

Data modulo(const NodeCall& call) {
  if (call.integer("fmod") == 0) return plain<Elementwise::remainder, 2>(call);
  const Tensor a = computable(call.tensor(0));
  const Tensor rest = remainder(abs(a), abs(computable(call.tensor(1))));
  return {cast(where(a < 0, -rest, rest), call.datum(0).dtype())};
}

Data clip(const NodeCall& call) {
  Datum x = call.datum(0);
  if (call.has(1)) x = combined(call, Elementwise::maximum, {x, call.datum(1)});
  if (call.has(2)) x = combined(call, Elementwise::minimum, {x, call.datum(2)});
  return {x};
}

Data cast_to(const NodeCall& call, DType declared) {
  const Datum& x = call.datum(0);
  if (call.target.dtype && is_floating_point(x.dtype()) && is_floating_point(declared)) return {x};
  const DType dtype = call.target.widened(declared);
  if (x.dtype() == dtype) return {x};
  if (x.holds_sizes() &&
      (dtype == DType::float32 || dtype == DType::int32 || dtype == DType::int64)) {
    return {Datum::of_sizes(call.entries(0), x.sizes(), dtype)};
  }
  return {cast(call.tensor(0), dtype)};
}

Data cast_operator(const NodeCall& call) {
  const std::optional<DType> dtype = dtype_of_element(call.integer("to"));
  if (!dtype) call.refuse("there is no dtype for " + element_name(call.integer("to")));
  return cast_to(call, *dtype);
}

Data cast_like(const NodeCall& call) { return cast_to(call, call.datum(1).dtype()); }

Data gelu_operator(const NodeCall& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") call.refuse("approximate must be none or tanh");
  return {gelu(call.tensor(0), {form == "tanh" ? Approximate::tanh : Approximate::none})};
}

Data is_infinite(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  return {((x == INFINITY) & (call.integer("detect_positive", 1) != 0)) |
          ((x == -INFINITY) & (call.integer("detect_negative", 1) != 0))};
}

Data leaky_relu(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  return {where(x < 0, x * call.real("alpha", 0.01), x)};
}

Data elu(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  return {where(x < 0, expm1(minimum(x, 0)) * call.real("alpha", 1), x)};
}

Data hard_sigmoid(const NodeCall& call) {
  return {clamp(call.tensor(0) * call.real("alpha", 0.2) + call.real("beta", 0.5), 0, 1)};
}

Data swish(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  return {x * sigmoid(x * call.real("alpha", 1))};
}

Data dropout(const NodeCall& call) {
  if (call.has(2) && call.entry(2) != 0)
    call.refuse("it is in training mode; export the model in eval mode");
  return {call.datum(0),
          full(call.wants(1) ? call.datum(0).sizes() : Shape(), 1, DType::boolean, call.device())};
}

template <Relation kRelation, Relation kOpposite>
std::optional<SymInt> compare_sizes(const Shape& x) {
  if (provably(x.at(0), kRelation, x.at(1))) return 1;
  return provably(x[0], kOpposite, x[1]) ? std::optional<SymInt>(0) : std::nullopt;
}

// Where rounding down and toward zero agree.
bool is_plain_division(const Shape& x) {
  return provably(x.at(0), Relation::ge, 0) && provably(x.at(1), Relation::ge, 0);
}

using MaybeSize = std::optional<SymInt>;

template <Elementwise kFunction, Relation kRelation, Relation kOpposite>
constexpr Operator comparison(std::string_view name) {
  return {.name = name,
          .run = plain<kFunction, 2>,
          .on_sizes = compare_sizes<kRelation, kOpposite>,
          .gives_bool = true};
}

constexpr Operator kElementwiseOperators[] = {
    {.name = "Add",
     .run = plain<Elementwise::add, 2>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return x.at(0) + x.at(1); }},
    {.name = "Sub",
     .run = plain<Elementwise::sub, 2>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return x.at(0) - x.at(1); }},
    {.name = "Mul",
     .run = plain<Elementwise::mul, 2>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return x.at(0) * x.at(1); }},
    {.name = "Neg",
     .run = plain<Elementwise::neg, 1>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return -x.at(0); }},
    {.name = "Abs",
     .run = plain<Elementwise::abs, 1>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return sym_max(x.at(0), -x[0]); }},
    {.name = "Div",
     .run = divide,
     .on_sizes =
         [](const Shape& x) {
           return is_plain_division(x) ? MaybeSize(x[0] / x[1]) : std::nullopt;
         }},
    {.name = "Mod",
     .run = modulo,
     .attributes = "fmod",
     .on_sizes =
         [](const Shape& x) {
           return is_plain_division(x) ? MaybeSize(x[0] % x[1]) : std::nullopt;
         }},
    {.name = "Min",
     .run = variadic<Elementwise::minimum>,
     .on_sizes = [](const Shape& x) -> MaybeSize {
       return std::accumulate(x.begin(), x.end(), x.at(0), sym_min);
     }},
    {.name = "Max",
     .run = variadic<Elementwise::maximum>,
     .on_sizes = [](const Shape& x) -> MaybeSize {
       return std::accumulate(x.begin(), x.end(), x.at(0), sym_max);
     }},
    {.name = "Where",
     .run = plain<Elementwise::where, 3>,
     .on_sizes = [](const Shape& x) -> MaybeSize { return x.at(x.at(0) != 0 ? 1 : 2); }},
    comparison<Elementwise::eq, Relation::eq, Relation::ne>("Equal"),
    comparison<Elementwise::lt, Relation::lt, Relation::ge>("Less"),
    comparison<Elementwise::le, Relation::le, Relation::gt>("LessOrEqual"),
    comparison<Elementwise::gt, Relation::gt, Relation::le>("Greater"),
    comparison<Elementwise::ge, Relation::ge, Relation::lt>("GreaterOrEqual"),
    {"Pow", power},
    {"Sum", variadic<Elementwise::add>},
    {"Mean", mean_of_inputs},
    {"And", plain<Elementwise::logical_and, 2>},
    {"Or", plain<Elementwise::logical_or, 2>},
    {"Xor", plain<Elementwise::logical_xor, 2>},
    {"Not", plain<Elementwise::logical_not, 1>},
    {"BitwiseAnd", plain<Elementwise::bitwise_and, 2>},
    {"BitwiseOr", plain<Elementwise::bitwise_or, 2>},
    {"BitwiseXor", plain<Elementwise::bitwise_xor, 2>},
    {"BitwiseNot", plain<Elementwise::bitwise_not, 1>},
    {"Ceil", plain<Elementwise::ceil, 1>},
    {"Floor", plain<Elementwise::floor, 1>},
    {"Round", plain<Elementwise::round, 1>},
    {"Sign", plain<Elementwise::sign, 1>},
    {"Cos", plain<Elementwise::cos, 1>},
    {"Sin", plain<Elementwise::sin, 1>},
    {"Erf", plain<Elementwise::erf, 1>},
    {"Exp", plain<Elementwise::exp, 1>},
    {"Log", plain<Elementwise::log, 1>},
    {"Sqrt", plain<Elementwise::sqrt, 1>},
    {"Reciprocal", plain<Elementwise::reciprocal, 1>},
    {"Relu", plain<Elementwise::relu, 1>},
    {"Sigmoid", plain<Elementwise::sigmoid, 1>},
    {"Tanh", plain<Elementwise::tanh, 1>},
    {"IsNaN", plain<Elementwise::isnan, 1>},
    {"IsInf", is_infinite, "detect_negative detect_positive"},
    {"Clip", clip},
    // The last two attributes are for 8-bit floats.
    {"Cast", cast_operator, "to saturate round_mode"},
    {"CastLike", cast_like, "saturate round_mode"},
    {"Gelu", gelu_operator, "approximate"},
    {"LeakyRelu", leaky_relu, "alpha"},
    {"Elu", elu, "alpha"},
    {"Softplus", plain<Elementwise::softplus, 1>},
    {"HardSigmoid", hard_sigmoid, "alpha beta"},
    {"Swish", swish, "alpha"},
    {"Dropout", dropout, "ratio seed"},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kElementwiseOperators; }

}  // namespace jagged::onnx
