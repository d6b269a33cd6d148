#include "jagged/factories.h"

#include "kernels/interface/copy.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/op.h"
#include "src/ops/fill_value.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

Types empty_type(const Call& call) {
  Shape sizes = call.shape(0);
  check_sizes(call.name, sizes);
  return {TensorType{call.attribute<DType>("dtype"), std::move(sizes)}};
}

FillValue full_value(const Call& call) {
  return {call.name, "value", call.attribute<Scalar>("value"), call.attribute<DType>("dtype")};
}

Types full_type(const Call& call) {
  full_value(call);
  return empty_type(call);
}

void launch_full(const Call& call, const Values& results, Context::Impl& context) {
  const FillValue value = full_value(call);
  if (const auto* batch = std::get_if<JaggedTensor>(results.data())) check_offsets_on_gpu(*batch);
  context.launch(kernels::FillArgs{strided(values_of(results[0])), value.bytes.data()});
}

Types empty_like_type(const Call& call) {
  return {Operand(call.inputs[0]).result(call.attribute<DType>("dtype"))};
}

Types full_like_type(const Call& call) {
  full_value(call);
  return empty_like_type(call);
}

void leave_unset(const Call& /*call*/, const Values& /*results*/, Context::Impl& /*context*/) {}

}  // namespace

constexpr Op kEmpty = {
    .name = "empty",
    .inputs = {in::size("sizes").repeated()},
    .attributes = {attr<DType>("dtype"), attr<Device>("device")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = empty_type,
    .launch = leave_unset,
    .vmap = vmap_fill,
};

constexpr Op kEmptyLike = {
    .name = "empty_like",
    .inputs = {in::array("x")},
    .attributes = {attr<DType>("dtype")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = empty_like_type,
    .launch = leave_unset,
    .gradient = no_gradient,
    .vmap = vmap_fill,
};

constexpr Op kFullLike = {
    .name = "full_like",
    .inputs = {in::array("x")},
    .attributes = {attr<Scalar>("value"), attr<DType>("dtype")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = full_like_type,
    .launch = launch_full,
    .gradient = no_gradient,
    .vmap = vmap_fill,
};

constexpr Op kFull = {
    .name = "full",
    .inputs = {in::size("sizes").repeated()},
    .attributes = {attr<Scalar>("value"), attr<DType>("dtype"), attr<Device>("device")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = full_type,
    .launch = launch_full,
    .vmap = vmap_fill,
};

Tensor empty(const Shape& sizes, DType dtype, Device device) {
  return apply<Tensor>(kEmpty, with_shape({}, sizes), {{"dtype", dtype}, {"device", device}});
}

Tensor full(const Shape& sizes, const Scalar& value, DType dtype, Device device) {
  return apply<Tensor>(kFull, with_shape({}, sizes),
                       {{"value", value}, {"dtype", dtype}, {"device", device}});
}

Tensor zeros(const Shape& sizes, DType dtype, Device device) {
  return full(sizes, 0, dtype, device);
}

Tensor ones(const Shape& sizes, DType dtype, Device device) {
  return full(sizes, 1, dtype, device);
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype) {
  return apply<Tensor>(kEmptyLike, {x}, {{"dtype", dtype.value_or(x.dtype())}});
}

JaggedTensor empty_like(const JaggedTensor& x, std::optional<DType> dtype) {
  return apply<JaggedTensor>(kEmptyLike, {x}, {{"dtype", dtype.value_or(x.dtype())}});
}

Tensor full_like(const Tensor& x, const Scalar& value, std::optional<DType> dtype) {
  return apply<Tensor>(kFullLike, {x}, {{"value", value}, {"dtype", dtype.value_or(x.dtype())}});
}

JaggedTensor full_like(const JaggedTensor& x, const Scalar& value, std::optional<DType> dtype) {
  return apply<JaggedTensor>(kFullLike, {x},
                             {{"value", value}, {"dtype", dtype.value_or(x.dtype())}});
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 0, dtype); }

JaggedTensor zeros_like(const JaggedTensor& x, std::optional<DType> dtype) {
  return full_like(x, 0, dtype);
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 1, dtype); }

JaggedTensor ones_like(const JaggedTensor& x, std::optional<DType> dtype) {
  return full_like(x, 1, dtype);
}

}  // namespace jagged
