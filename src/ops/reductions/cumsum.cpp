#include "jagged/reductions.h"
#include "kernels/interface/reductions/reductions.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/gradient.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

Types cumsum_type(const Call& call) {
  const Operand x(call.inputs[0]);
  check_computable(call.name, x, DType::int32);
  return {x.result(kernels::result_dtype(kernels::Reduction::sum, x.dtype()))};
}

void launch_cumsum(const Call& call, const Values& results, Context::Impl& context) {
  const SegmentedInput input(Operand(call.inputs[0]), call.attribute<int64_t>("dim"));
  context.launch(kernels::CumsumArgs{input.segments(), data_of(results[0])});
}

// Not the total less the running sum, which would cancel at the end of a long sequence.
void cumsum_gradient(Backward& backward) {
  const auto dim = backward.call.attribute<int64_t>("dim");
  const auto flipped = [&](const Array& x) {
    return x.visit([&](const auto& own) { return flip(own, dim); });
  };
  backward.give(0, flipped(Array(backward.again({flipped(backward.cotangent())})[0])));
}

}  // namespace

constexpr Op kCumsum = {
    .name = "cumsum",
    .inputs = {in::array("x")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = cumsum_type,
    .launch = launch_cumsum,
    .gradient = cumsum_gradient,
    .vmap = vmap_along,
};

Tensor cumsum(const Tensor& x, Dim dim) {
  return apply<Tensor>(kCumsum, {x}, {{"dim", wrap_dim(kCumsum.name, x, dim)}});
}

JaggedTensor cumsum(const JaggedTensor& x, Dim dim) {
  const TokensFirst call(kCumsum.name, x, dim);
  return call.restore(apply<JaggedTensor>(kCumsum, {call.x()}, {{"dim", call.dim()}}));
}

JaggedTensor cumsum(const JaggedTensor& x, RaggedDim /*dim*/) { return cumsum(x, x.ragged_dim()); }

}  // namespace jagged
