// Matrix products, convolutions and norms.

#include "jagged/batching.h"
#include "jagged/convolution.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/factories.h"
#include "jagged/linear.h"
#include "jagged/normalization.h"
#include "jagged/reductions.h"
#include "jagged/views.h"
#include "src/io/onnx/operator.h"

namespace jagged::onnx {
namespace {

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const DType dtype = meeting_dtype(a.dtype(), b.dtype());
  return matmul(to(a, dtype), to(b, dtype));
}

Data matmul_operator(const NodeCall& call) {
  return {matrix_product(call.tensor(0), call.tensor(1))};
}

Data gemm(const NodeCall& call) {
  const auto operand = [&](size_t input, std::string_view flag) {
    const Tensor x = call.tensor(input);
    return call.integer(flag) != 0 && x.dim() > 1 ? transpose(x, -1, -2) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const Tensor y =
      scaled(matrix_product(operand(0, "transA"), operand(1, "transB")), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return {call.has(2) && beta != 0 ? y + to(scaled(call.tensor(2), beta), y.dtype()) : y};
}

template <bool kCenters>
Data normalization(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const int64_t axis = call.axis(call.integer("axis", -1), x.dim());
  const NormOptions options = {call.real("epsilon", 1e-5)};
  const Tensor rows = flatten(x, axis);
  const auto fits = [&](size_t input) {
    return axis + 1 == x.dim() && call.has(input) && call.datum(input).dim() == 1 &&
           provably_equal(call.datum(input).sizes()[0], x.size(-1));
  };
  const bool takes_weight = fits(1);
  const bool takes_bias = takes_weight && fits(2);
  const auto input_if = [&](bool is_taken, size_t input) -> std::optional<Tensor> {
    if (!is_taken) return std::nullopt;
    return call.tensor(input);
  };
  Tensor y = kCenters
                 ? layer_norm(rows, input_if(takes_weight, 1), input_if(takes_bias, 2), options)
                 : rms_norm(rows, input_if(takes_weight, 1), options);
  if (y.dim() != x.dim()) y = reshape(y, x.sizes());
  if (!takes_weight) y = y * to(call.tensor(1), y.dtype());
  if (kCenters && !takes_bias && call.has(2)) y = y + to(call.tensor(2), y.dtype());
  if (!call.wants(1) && !call.wants(2)) return {y};

  const Shape kept = splice(x.sizes(), axis, x.dim(), Shape(x.dim() - axis, 1));
  const Tensor centre = mean(to(rows, DType::float32), -1, {.keepdim = true});
  const Tensor variance = mean(pow(rows - centre, 2), -1);
  return {y, view(centre, kept), view(rsqrt(variance + options.eps), kept)};
}

// Pads x to keep ceil(length / stride) outputs. An odd padding's larger half is last if upper.
Tensor padded_to_same(const Tensor& x, const SymInt& span, int64_t stride, bool is_upper) {
  const SymInt total = sym_max(span - 1 - (x.size(2) - 1) % stride, 0);
  const SymInt left = is_upper ? total / 2 : total - total / 2;
  const auto margin = [&](const SymInt& count) {
    return zeros(with_size(x.sizes(), 2, count), x.dtype(), x.device());
  };
  return cat({margin(left), x, margin(total - left)}, 2);
}

Data convolution(const NodeCall& call) {
  Tensor x = call.tensor(0);
  const Tensor weight = call.tensor(1);
  if (x.dim() != 3 || weight.dim() != 3) call.refuse("it convolves along one axis only");
  const auto list = [&](std::string_view name, const Dims& otherwise) {
    const Dims given = call.integers(call.input_count(), name).value_or(otherwise);
    if (given.size() != otherwise.size())
      call.refuse(fmt::format("{} must have {} entries", name, otherwise.size()));
    return given;
  };
  const Dims pads = list("pads", {0, 0});
  Conv1dOptions options{.stride = list("strides", {1})[0],
                        .padding = {pads[0], pads[1]},
                        .dilation = list("dilations", {1})[0],
                        .groups = call.integer("group", 1)};
  const std::string mode = call.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    const SymInt span = (weight.size(2) - 1) * options.dilation + 1;
    call.will_make(with_size(x.sizes(), 2, x.size(2) + span));
    x = padded_to_same(x, span, options.stride, mode == "SAME_UPPER");
  } else if (mode != "NOTSET" && mode != "VALID") {
    call.refuse("auto_pad = " + io::quote(mode) + " is unknown");
  }
  call.will_make(
      {x.size(0), weight.size(0), x.size(2) + options.padding.left + options.padding.right});
  const DType dtype = meeting_dtype(x.dtype(), weight.dtype());
  return {conv1d(to(x, dtype), weight, call.has(2) ? std::optional(call.tensor(2)) : std::nullopt,
                 options)};
}

constexpr Operator kLayerOperators[] = {
    {"MatMul", matmul_operator},
    {"Gemm", gemm, "alpha beta transA transB"},
    {"Einsum", einsum, "equation"},
    {"Conv", convolution, "auto_pad dilations group kernel_shape pads strides"},
    // Sums are in float32 whatever stash_type and softmax_precision say.
    {"LayerNormalization", normalization<true>, "axis epsilon stash_type"},
    {"RMSNormalization", normalization<false>, "axis epsilon stash_type"},
    {"Attention", attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
     "left_window_size right_window_size"},
    {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
};

}  // namespace

std::span<const Operator> layer_operators() { return kLayerOperators; }

}  // namespace jagged::onnx
