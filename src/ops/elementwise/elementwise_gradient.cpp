// docs/reference/gradients.md says what these choose at kinks and ties.

#include "src/ops/elementwise/elementwise_gradient.h"

#include <numbers>

#include "src/ops/table.h"

namespace jagged {
namespace {

using detail::Elementwise;

Array gelu_slope(const Array& x) {
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return exp(x * x * -0.5) * x * kDensity + (erf(x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5);
}

// This gelu is x * sigmoid(u), with u = kFactor * (x + kCubic * x^3).
Array gelu_tanh_slope(const Array& x) {
  constexpr double kFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Array square = x * x;
  const Array gate = sigmoid((square * (kFactor * kCubic) + kFactor) * x);
  return (1 - gate) * gate * x * (square * (3 * kFactor * kCubic) + kFactor) + gate;
}

Array silu_slope(const Array& x) {
  const Array gate = sigmoid(x);
  return ((1 - gate) * x + 1) * gate;
}

Array as_tensor(const Array& x, Device device) {
  return x.is_number() ? Array(zeros({}, DType::float32, device)) + x : x;
}

Array base_gradient(const Array& base, const Array& exponent, const Array& g) {
  if (const Scalar* fixed = exponent.scalar()) {
    const double n = std::visit([](auto x) { return static_cast<double>(x); }, fixed->value());
    return n == 0 ? zeros_as(g) : (n == 2 ? base : pow(base, n - 1)) * n * g;
  }
  const Array n = widened(as_tensor(exponent, g.device()));
  return where(eq(n, 0), 0, pow(widened(base), n - 1) * n * g);
}

Array exponent_gradient(const Array& base, const Array& exponent, const Array& y, const Array& g) {
  const Array x = widened(as_tensor(base, g.device()));
  return where(eq(x, 0) & (0 <= exponent), 0, log(x) * y * g);
}

// Equal operands share it.
Array extreme_gradient(const Array& own, const Array& other, const Array& loses, const Array& g) {
  return where(loses, 0, where(eq(own, other), g * 0.5, g));
}

Array clamp_gradient(size_t input, const Array& x, const Array& least, const Array& most,
                     const Array& g) {
  if (input == 0) return where((least <= x) & (x <= most), g, 0);
  return where(input == 1 ? (x < least) & (least <= most) : (most < x) | (most < least), g, 0);
}

// None where it is zero everywhere.
std::optional<Array> operand_gradient(Elementwise function, size_t input,
                                      const std::vector<Array>& operands, const Array& y,
                                      const Array& g) {
  using enum Elementwise;
  const Array& a = operands.front();
  const Array& b = operands[operands.size() > 1 ? 1 : 0];
  const bool is_first = input == 0;
  const Array& own = operands[input];
  const Array& other = is_first ? b : a;
  switch (function) {
    case sign:
    case floor:
    case ceil:
    case round:
    case trunc:
    case trunc_divide:
    case floor_divide: return std::nullopt;
    case add: return g;
    case sub: return is_first ? g : jagged::neg(g);
    case mul: return g * other;
    case div: return is_first ? g / b : jagged::neg(g) * y / b;
    case remainder: return is_first ? g : jagged::neg(g) * jagged::floor_divide(a, b);
    case pow: return is_first ? base_gradient(a, b, g) : exponent_gradient(a, b, y, g);
    case minimum: return extreme_gradient(own, other, other < own, g);
    case maximum: return extreme_gradient(own, other, own < other, g);
    case where: return input == 1 ? jagged::where(a, g, 0) : jagged::where(a, 0, g);
    case clamp: return clamp_gradient(input, a, b, operands[2], g);
    default: return unary_gradient(function, a, y, g);
  }
}

}  // namespace

// Slopes of several steps are taken in float32, which costs nothing if the input is that already.
Array unary_gradient(Elementwise function, const Array& x, const Array& y, const Array& g) {
  switch (function) {
    case Elementwise::neg: return neg(g);
    case Elementwise::abs: return sign(x) * g;
    case Elementwise::relu: return where(y <= 0, 0, g);
    case Elementwise::exp: return g * y;
    case Elementwise::expm1: return exp(x) * g;
    case Elementwise::log: return g / x;
    case Elementwise::log1p: return g / (x + 1);
    case Elementwise::sqrt: return g / (y * 2);
    case Elementwise::rsqrt: return widened(y) * y * y * -0.5 * g;
    case Elementwise::reciprocal: return neg(g) * y * y;
    case Elementwise::sin: return cos(x) * g;
    case Elementwise::cos: return neg(sin(x)) * g;
    case Elementwise::erf: return exp(neg(widened(x) * x)) * (2 * std::numbers::inv_sqrtpi) * g;
    case Elementwise::tanh: return (1 - widened(y) * y) * g;
    case Elementwise::sigmoid: return (1 - y) * y * g;
    case Elementwise::softplus: return sigmoid(x) * g;
    case Elementwise::logsigmoid: return sigmoid(neg(x)) * g;
    case Elementwise::silu: return silu_slope(widened(x)) * g;
    case Elementwise::gelu: return gelu_slope(widened(x)) * g;
    case Elementwise::gelu_tanh: return gelu_tanh_slope(widened(x)) * g;
    default: throw TraceError("an elementwise function has no gradient rule");
  }
}

void elementwise_gradient(Elementwise function, Backward& backward) {
  const Call& call = backward.call;
  std::vector<Array> operands;
  operands.reserve(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    operands.push_back(call.has(i) ? backward.input(i) : Array(number_operand(call.attributes, i)));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!backward.wants(i)) continue;
    const std::optional<Array> gradient =
        operand_gradient(function, i, operands, backward.result(), backward.cotangent());
    if (gradient) backward.give(i, *gradient);
  }
}

}  // namespace jagged
