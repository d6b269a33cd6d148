#include "jagged/normalization.h"

#include <cmath>

#include "jagged/copy.h"
#include "kernels/interface/reductions/reductions.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

using kernels::Rescaling;

enum : uint8_t { kNormed, kNormWeight, kNormBias, kResidual };

double eps_of(const Call& call) {
  const double eps = call.attribute<std::optional<double>>("eps").value_or(0);
  if (!std::isfinite(eps) || eps < 0) {
    fail(call.name, "eps must be finite and not negative, not {}", eps);
  }
  return eps;
}

Types rescaled_type(const Call& call) {
  const Operand x(call.inputs[kNormed]);
  check_floating(call.name, "the input", x);
  eps_of(call);
  return {x.result(x.dtype())};
}

template <Rescaling kRescaling>
void launch_rescale(const Call& call, const Values& results, Context::Impl& context) {
  const SegmentedInput input(Operand(call.inputs[kNormed]), call.attribute<int64_t>("dim"));
  context.launch(
      kernels::RescaleArgs{kRescaling, input.segments(), data_of(results[0]), eps_of(call)});
}

void softmax_gradient(Backward& backward) {
  const Array y = widened(backward.result());
  const Array g = backward.cotangent();
  backward.give(kNormed, (g - sum_along(g * y, backward.call.attribute<int64_t>("dim"))) * y);
}

void log_softmax_gradient(Backward& backward) {
  const Array g = widened(backward.cotangent());
  const Array total = sum_along(g, backward.call.attribute<int64_t>("dim"));
  backward.give(kNormed, g - exp(widened(backward.result())) * total);
}

void normalize_gradient(Backward& backward) {
  const auto dim = backward.call.attribute<int64_t>("dim");
  const double eps = eps_of(backward.call);
  const Array x = widened(backward.input(kNormed));
  const Array g = backward.cotangent();
  const Array y(backward.again({x})[0]);
  // It squares no x, which could overflow. Below eps it is not the norm, but is below eps too.
  const Array norm = sum_along(x * y, dim);
  const Array along = where(norm < eps, 0, sum_along(g * y, dim));
  backward.give(kNormed, (g - y * along) / maximum(norm, eps));
}

Tensor rescale(const Op& op, const Tensor& x, int64_t dim, std::optional<double> eps = {}) {
  return apply<Tensor>(op, {x}, {{"dim", wrap_dim(op.name, x, dim)}, {"eps", eps}});
}

JaggedTensor rescale(const Op& op, const JaggedTensor& x, int64_t dim,
                     std::optional<double> eps = {}) {
  const TokensFirst call(op.name, x, dim);
  return call.restore(apply<JaggedTensor>(op, {call.x()}, {{"dim", call.dim()}, {"eps", eps}}));
}

Types layer_norm_type(const Call& call) {
  const Operand x(call.inputs[kNormed]);
  const Tensor& values = values_of(call.inputs[kNormed]);
  const SymInt& size = values.sizes()[x.feature_dim(call.name, -1)];
  for (const auto& [input, what] :
       {std::pair(kNormWeight, "weight"), std::pair(kNormBias, "bias")}) {
    if (!call.has(input)) continue;
    const Tensor& parameter = call.tensor(input);
    check_floating(call.name, what, Operand(call.inputs[input]));
    if (parameter.dim() != 1 || parameter.sizes()[0] != size) {
      fail(call.name, "{} must be [{}], as the last dimension of {}, not {}", what, size, x,
           parameter);
    }
  }
  return rescaled_type(call);
}

Types norm_and_sum_type(const Call& call) {
  return {layer_norm_type(call)[0], rescaled_type(call)[0]};
}

template <bool kCenters>
void launch_layer_norm(const Call& call, const Values& results, Context::Impl& context) {
  const Operand x(call.inputs[kNormed]);
  const SegmentedInput input(x, x.dim() - 1);
  const auto parameter = [&](size_t which) {
    return call.has(which) ? std::optional(strided(call.tensor(which))) : std::nullopt;
  };
  const bool adds = call.inputs.size() > kResidual;
  Tensor residual = adds ? Operand(call.inputs[kResidual]).packed_values() : Tensor();
  if (adds && !residual.is_contiguous()) residual = clone(residual);
  context.launch(kernels::LayerNormArgs{.x = input.segments(),
                                        .result = data_of(results[0]),
                                        .weight = parameter(kNormWeight),
                                        .bias = parameter(kNormBias),
                                        .eps = eps_of(call),
                                        .centers = kCenters,
                                        .residual = static_cast<const std::byte*>(residual.data()),
                                        .sum = results.size() > 1 ? data_of(results[1]) : nullptr});
}

// sqrt(a^2 + b^2), for a and b of any size that are not negative.
Array hypotenuse(const Array& a, double b) {
  const Array longer = maximum(a, b);
  const Array ratio = where(a < b, a, b) / longer;
  return longer * sqrt(ratio * ratio + 1);
}

template <bool kCenters>
void layer_norm_gradient(Backward& backward) {
  const auto mean_of = [](const Array& x) {
    return x.visit([](const auto& own) { return mean(own, -1, {.keepdim = true}); });
  };
  const double eps = eps_of(backward.call);
  const Array x = widened(backward.input(kNormed));
  const Array normed = x.visit([&](const auto& own) {
    return kCenters ? layer_norm(own, {}, {}, {eps}) : rms_norm(own, {}, {eps});
  });
  // Squares of x could overflow. This is variance / (2 * spread), so the spread is the positive
  // root of spread^2 = 2 * half * spread + eps.
  const Array half = mean_of((kCenters ? x - mean_of(x) : x) * normed) / 2;
  const Array spread = half + hypotenuse(half, std::sqrt(eps));
  const Array g = widened(backward.cotangent());
  backward.give(kNormWeight, [&] { return g * normed; });
  backward.give(kNormBias, g);
  backward.give(kNormed, [&] {
    const Array weighted = backward.call.has(kNormWeight) ? g * backward.input(kNormWeight) : g;
    const Array across = weighted - normed * mean_of(weighted * normed);
    return (kCenters ? across - mean_of(weighted) : across) / spread;
  });
}

enum class Residual : uint8_t { none, added, kept };

// A residual, of x's type, is first added to x. If that sum is kept, it is the second result. Only
// the passes write those forms, and they run after the gradient is taken.
template <bool kCenters>
constexpr Op norm_op(std::string_view name, Residual residual = Residual::none) {
  const Parameters plain = {in::array("x"), in::tensor("weight").optional(),
                            in::tensor("bias").optional()};
  return {
      .name = name,
      .inputs = residual == Residual::none ? plain : plain + Parameters{in::array("residual")},
      .attributes = {attr<std::optional<double>>("eps")},
      .effects = Effects::none,
      .independence = Independence::sequences,
      .access = AccessPattern::last_dim,
      .shape_rule = residual == Residual::kept ? norm_and_sum_type : layer_norm_type,
      .launch = launch_layer_norm<kCenters>,
      .gradient = layer_norm_gradient<kCenters>,
      .vmap = vmap_rows,
  };
}

template <class AnyTensor>
AnyTensor norm(const Op& op, const AnyTensor& x, const std::optional<Tensor>& weight,
               const std::optional<Tensor>& bias, const NormOptions& options) {
  return apply<AnyTensor>(op, {x, optional_value(weight), optional_value(bias)},
                          {{"eps", std::optional(options.eps)}});
}

}  // namespace

constexpr Op kSoftmax = {
    .name = "softmax",
    .inputs = {in::array("x")},
    .attributes = {attr<int64_t>("dim"), attr<std::optional<double>>("eps")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::given_dim,
    .along = "dim",
    .shape_rule = rescaled_type,
    .launch = launch_rescale<Rescaling::softmax>,
    .gradient = softmax_gradient,
    .vmap = vmap_along,
};

constexpr Op kLogSoftmax = {
    .name = "log_softmax",
    .inputs = {in::array("x")},
    .attributes = {attr<int64_t>("dim"), attr<std::optional<double>>("eps")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::given_dim,
    .along = "dim",
    .shape_rule = rescaled_type,
    .launch = launch_rescale<Rescaling::log_softmax>,
    .gradient = log_softmax_gradient,
    .vmap = vmap_along,
};

constexpr Op kNormalize = {
    .name = "normalize",
    .inputs = {in::array("x")},
    .attributes = {attr<int64_t>("dim"), attr<std::optional<double>>("eps")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::given_dim,
    .along = "dim",
    .shape_rule = rescaled_type,
    .launch = launch_rescale<Rescaling::normalize>,
    .gradient = normalize_gradient,
    .vmap = vmap_along,
};

constexpr Op kLayerNorm = norm_op<true>("layer_norm");
constexpr Op kRmsNorm = norm_op<false>("rms_norm");
constexpr Op kResidualLayerNorm = norm_op<true>("layer_norm.residual", Residual::added);
constexpr Op kResidualRmsNorm = norm_op<false>("rms_norm.residual", Residual::added);
constexpr Op kLayerNormAndSum = norm_op<true>("layer_norm.residual_kept", Residual::kept);
constexpr Op kRmsNormAndSum = norm_op<false>("rms_norm.residual_kept", Residual::kept);

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, const NormOptions& options) {
  return norm(kLayerNorm, x, weight, bias, options);
}

JaggedTensor layer_norm(const JaggedTensor& x, const std::optional<Tensor>& weight,
                        const std::optional<Tensor>& bias, const NormOptions& options) {
  return norm(kLayerNorm, x, weight, bias, options);
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, const NormOptions& options) {
  return norm(kRmsNorm, x, weight, {}, options);
}

JaggedTensor rms_norm(const JaggedTensor& x, const std::optional<Tensor>& weight,
                      const NormOptions& options) {
  return norm(kRmsNorm, x, weight, {}, options);
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  return rescale(kNormalize, x, options.dim, options.eps);
}

JaggedTensor normalize(const JaggedTensor& x, const NormalizeOptions& options) {
  return rescale(kNormalize, x, options.dim, options.eps);
}

Tensor softmax(const Tensor& x, Dim dim) { return rescale(kSoftmax, x, dim); }

JaggedTensor softmax(const JaggedTensor& x, Dim dim) { return rescale(kSoftmax, x, dim); }

JaggedTensor softmax(const JaggedTensor& x, RaggedDim /*dim*/) {
  return softmax(x, x.ragged_dim());
}

Tensor log_softmax(const Tensor& x, Dim dim) { return rescale(kLogSoftmax, x, dim); }

JaggedTensor log_softmax(const JaggedTensor& x, Dim dim) { return rescale(kLogSoftmax, x, dim); }

JaggedTensor log_softmax(const JaggedTensor& x, RaggedDim /*dim*/) {
  return log_softmax(x, x.ragged_dim());
}

}  // namespace jagged
