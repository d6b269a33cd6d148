// `linear` with an int8 weight, and its gradient.

#include "kernels/interface/linear/int8_linear.h"

#include "jagged/factories.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/linear/int8_weight.h"
#include "src/ops/linear/product.h"
#include "src/ops/linear/projection.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kInt8Scales = projection::kBias + 1, kInt8Inputs };

constexpr Parameters kInt8Parameters = {in::array("x"), in::tensor("q"),
                                        in::tensor("bias").optional(), in::tensor("scales"),
                                        in::size("inputs")};

Shape int8_sizes(const Call& call) {
  check_int8_weight(call.name, call.tensor(projection::kWeight), call.tensor(kInt8Scales),
                    call.size(kInt8Inputs));
  return {call.tensor(kInt8Scales).size(0), call.size(kInt8Inputs)};
}

Types int8_linear_type(const Call& call) {
  const Shape sizes = int8_sizes(call);
  return projection::result_type(call, sizes[0], sizes[1]);
}

Types int8_transposed_type(const Call& call) {
  const Shape sizes = int8_sizes(call);
  return projection::result_type(call, sizes[1], sizes[0]);
}

void launch_int8_linear(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided out = strided(values_of(results[0]));
  if (out.numel() == 0) return;
  const RowsOf x(Operand(call.inputs[projection::kX]).packed_values());
  const Tensor& stored = call.tensor(projection::kWeight);
  const Tensor q = contiguous(int8_in_layout(stored, reads_panels(stored.device())));
  const Tensor scales = contiguous(call.tensor(kInt8Scales));
  const int64_t columns = scales.size(0).value();
  context.launch(kernels::Int8LinearArgs{.rows = out.numel() / columns,
                                         .depth = call.size(kInt8Inputs).value(),
                                         .columns = columns,
                                         .x = x.matrix,
                                         .q = strided(q).data,
                                         .scales = reinterpret_cast<float*>(strided(scales).data),
                                         .out = {out.data, out.dtype, columns, 1},
                                         .epilogue = projection::epilogue_of(call)});
}

// The weight is in floats only during the call, so a program that trains keeps no wide copy.
void launch_int8_transposed(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor& scales = call.tensor(kInt8Scales);
  const Tensor rows =
      slice(int8_in_layout(call.tensor(projection::kWeight), false), 0, 0, scales.size(0));
  const Tensor weight =
      dequantized_rows(rows, unsqueeze(scales, 1), call.size(kInt8Inputs)).dense();
  multiply_rows(Operand(call.inputs[projection::kX]).packed_values(), matrix_of(strided(weight)),
                weight.size(1).value(), values_of(results[0]), projection::epilogue_of(call),
                context);
}

// Rounding x counts as no change.
template <bool kIsTransposed>
void int8_gradient(Backward& backward) {
  const Call& call = backward.call;
  // This only leads on to quantize_weight, which has no rule, and so gives the error.
  backward.give(kInt8Scales, [&] { return Array(zeros_like(call.tensor(kInt8Scales))); });
  const Array g = projection::gradient_before_activation(
      backward, kIsTransposed ? kInt8Transposed : kInt8Linear);
  backward.give(projection::kX, [&] {
    Values inputs(call.inputs.begin(), call.inputs.end());
    inputs[projection::kX] = g.value();
    inputs[projection::kBias] = {};
    const Attribute none = projection::activation_attribute(Activation::none);
    return Array(
        jagged::apply(kIsTransposed ? kInt8Linear : kInt8Transposed, inputs, {&none, 1})[0]);
  });
  backward.give(projection::kBias, [&] { return widened(g); });
}

}  // namespace

constexpr Op kInt8Linear = {
    .name = "linear.int8",
    .inputs = kInt8Parameters,
    .attributes = {attr<Choice>("activation")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::last_dim,
    .shape_rule = int8_linear_type,
    .launch = launch_int8_linear,
    .gradient = int8_gradient<false>,
    .vmap = vmap_rows,
    .flops = product_flops,
};

// The same with the weight's transpose, in floats.
constexpr Op kInt8Transposed = {
    .name = "linear.int8_transposed",
    .inputs = kInt8Parameters,
    .attributes = {attr<Choice>("activation")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::last_dim,
    .shape_rule = int8_transposed_type,
    .launch = launch_int8_transposed,
    .gradient = int8_gradient<true>,
    .vmap = vmap_rows,
    .flops = product_flops,
};

}  // namespace jagged
