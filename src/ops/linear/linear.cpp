#include "jagged/linear.h"

#include "jagged/copy.h"
#include "jagged/views.h"
#include "kernels/interface/copy.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/linear/product.h"
#include "src/ops/linear/projection.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

using kernels::kPanelWidth;
using projection::activation_attribute;
using projection::check_weight;

constexpr size_t kPackedOutputs = 3;

Types pack_type(const Call& call) {
  check_weight(call.name, call.inputs[0]);
  const Tensor& weight = call.tensor(0);
  const SymInt panels = (weight.size(0) + (kPanelWidth - 1)) / kPanelWidth;
  return {TensorType{weight.dtype(), {panels, weight.size(1), kPanelWidth}}};
}

void launch_pack(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided weight = strided(call.tensor(0));
  const kernels::Strided panels = strided(std::get<Tensor>(results[0]));
  if (panels.numel() == 0) return;
  const int64_t depth = weight.sizes[1];
  const auto copy_panels = [&](int64_t first, int64_t count, int64_t width) {
    const int64_t step = weight.strides[0];
    const kernels::Extents sizes = {count, depth, width};
    context.launch(kernels::CopyArgs{
        {weight.at(first * kPanelWidth * step),
         weight.dtype,
         3,
         sizes,
         {kPanelWidth * step, weight.strides[1], step}},
        {panels.at(first * panels.strides[0]), panels.dtype, 3, sizes, panels.strides}});
  };
  const int64_t whole = weight.sizes[0] / kPanelWidth;
  if (whole > 0) copy_panels(0, whole, kPanelWidth);
  if (whole == panels.sizes[0]) return;
  constexpr uint32_t kZero = 0;
  context.launch(kernels::FillArgs{
      {panels.at(whole * panels.strides[0]), panels.dtype, 1, {depth * kPanelWidth}, {1}},
      reinterpret_cast<const std::byte*>(&kZero)});
  copy_panels(whole, 1, weight.sizes[0] % kPanelWidth);
}

Types linear_type(const Call& call) {
  check_weight(call.name, call.inputs[projection::kWeight]);
  const Shape& sizes = call.tensor(projection::kWeight).sizes();
  return projection::result_type(call, sizes[0], sizes[1]);
}

Types packed_linear_type(const Call& call) {
  const Tensor& panels = call.tensor(projection::kWeight);
  const SymInt& outputs = call.size(kPackedOutputs);
  if (!is_floating_point(panels.dtype()) || panels.dim() != 3 || panels.size(2) != kPanelWidth ||
      panels.size(0) != (outputs + (kPanelWidth - 1)) / kPanelWidth) {
    fail(call.name, "{} is no packed weight of {} rows", panels, outputs);
  }
  return projection::result_type(call, outputs, panels.size(1));
}

void project(const Call& call, const kernels::Matrix& weight, const Value& result,
             Context::Impl& context) {
  const Tensor& out = values_of(result);
  multiply_rows(Operand(call.inputs[projection::kX]).packed_values(), weight,
                out.sizes().back().value(), out, projection::epilogue_of(call), context);
}

void launch_linear(const Call& call, const Values& results, Context::Impl& context) {
  project(call, matrix_of(strided(call.tensor(projection::kWeight))).transposed(), results[0],
          context);
}

void launch_packed_linear(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor::Impl& panels = detail::Access::impl(call.tensor(projection::kWeight));
  project(call, {panels.data, panels.dtype, kPanelWidth, 1, panels.strides[0]}, results[0],
          context);
}

void pack_gradient(Backward& backward) {
  backward.give(0, unpacked_weight(backward.cotangent().dense(), backward.input(0).size(0)));
}

template <bool kIsPacked>
void linear_gradient(Backward& backward) {
  using namespace projection;
  const Call& call = backward.call;
  const Array x = backward.input(kX);
  const Tensor& stored = call.tensor(kWeight);
  const Array g =
      projection::gradient_before_activation(backward, kIsPacked ? kPackedLinear : kLinear);
  backward.give(kX, [&] {
    const Tensor weight = kIsPacked ? unpacked_weight(stored, call.size(kPackedOutputs)) : stored;
    return g.visit([&](const auto& own) { return matmul(own, weight); });
  });
  backward.give(kWeight, [&] {
    const Tensor weight = sum_of_outer_products(g, x, stored.dtype());
    return kIsPacked ? apply<Tensor>(kPackWeight, {weight}) : weight;
  });
  backward.give(kBias, [&] { return widened(g); });
}

template <class AnyTensor>
AnyTensor apply_linear(const AnyTensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                       const LinearOptions& options) {
  return apply<AnyTensor>(kLinear, {x, weight, optional_value(bias)},
                          {activation_attribute(options.activation)});
}

template <class AnyTensor>
AnyTensor apply_packed(const AnyTensor& x, const PackedWeight& weight,
                       const std::optional<Tensor>& bias, const LinearOptions& options) {
  const auto& [elements, outputs, inputs, scales] = detail::Access::impl(weight);
  const Attribute activation = activation_attribute(options.activation);
  if (scales) {
    return apply<AnyTensor>(kInt8Linear, {x, elements, optional_value(bias), *scales, inputs},
                            {activation});
  }
  if (elements.dim() == 2) return apply_linear(x, elements, bias, options);
  return apply<AnyTensor>(kPackedLinear, {x, elements, optional_value(bias), outputs},
                          {activation});
}

}  // namespace

constexpr Op kPackWeight = {
    .name = "pack_weight",
    .inputs = {in::tensor("weight")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = pack_type,
    .launch = launch_pack,
    .gradient = pack_gradient,
};

constexpr Op kLinear = {
    .name = "linear",
    .inputs = {in::array("x"), in::tensor("weight"), in::tensor("bias").optional()},
    .attributes = {attr<Choice>("activation")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::last_dim,
    .shape_rule = linear_type,
    .launch = launch_linear,
    .gradient = linear_gradient<false>,
    .vmap = vmap_rows,
    .flops = product_flops,
};

constexpr Op kPackedLinear = {
    .name = "linear.packed",
    .inputs = {in::array("x"), in::tensor("panels"), in::tensor("bias").optional(),
               in::size("outputs")},
    .attributes = {attr<Choice>("activation")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::last_dim,
    .shape_rule = packed_linear_type,
    .launch = launch_packed_linear,
    .gradient = linear_gradient<true>,
    .vmap = vmap_rows,
    .flops = product_flops,
};

Tensor unpacked_weight(const Tensor& panels, const SymInt& outputs) {
  const Tensor rows =
      reshape(transpose(panels, 1, 2), {panels.size(0) * panels.size(2), panels.size(1)});
  return slice(rows, 0, 0, outputs);
}

PackedWeight::PackedWeight() : impl_{view(Tensor(), {0, 0}), 0, 0} {}

PackedWeight pack_weight(const Tensor& weight) {
  check_weight(kPackWeight.name, weight);
  // cuBLAS needs no other order than the plain one.
  const Tensor packed =
      weight.device().is_cuda() ? clone(weight) : apply<Tensor>(kPackWeight, {weight});
  return detail::Access::make<PackedWeight>(
      detail::PackedParts{named_like(packed, weight), weight.size(0), weight.size(1)});
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  return apply_linear(x, weight, bias, options);
}

JaggedTensor linear(const JaggedTensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                    const LinearOptions& options) {
  return apply_linear(x, weight, bias, options);
}

Tensor linear(const Tensor& x, const PackedWeight& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  return apply_packed(x, weight, bias, options);
}

JaggedTensor linear(const JaggedTensor& x, const PackedWeight& weight,
                    const std::optional<Tensor>& bias, const LinearOptions& options) {
  return apply_packed(x, weight, bias, options);
}

}  // namespace jagged
