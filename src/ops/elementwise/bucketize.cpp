#include "kernels/interface/indexing/bucketize.h"

#include "jagged/elementwise.h"
#include "jagged/reductions.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

Types bucketize_type(const Call& call) {
  const Operand x(call.inputs[0]);
  const Tensor& boundaries = call.tensor(1);
  check_computable(call.name, x, DType::int32);
  check_computable(call.name, boundaries, DType::int32);
  if (boundaries.dim() != 1 || boundaries.size(0) > INT32_MAX) {
    fail(call.name, "the boundaries must be a list of fewer than 2^31, not {}", boundaries);
  }
  return {x.result(DType::int64)};
}

void launch_bucketize(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor values = Operand(call.inputs[0]).packed_values();
  const bool is_float =
      is_floating_point(values.dtype()) || is_floating_point(call.tensor(1).dtype());
  const DType dtype = is_float ? DType::float32 : DType::int64;
  const Tensor x = flatten(contiguous(to(values, dtype)));
  const Tensor boundaries = contiguous(to(call.tensor(1), dtype));
  context.launch(kernels::BucketizeArgs{strided(x), strided(boundaries),
                                        call.attribute<bool>("right"),
                                        values_of(results[0]).mutable_data<int64_t>()});
}

// The shape rule refuses any other rank.
Tensor sorted_boundaries(const Tensor& boundaries) {
  check_computable("bucketize", boundaries, DType::int32);
  return boundaries.dim() == 1 ? sort(boundaries).values : boundaries;
}

}  // namespace

constexpr Op kBucketize = {
    .name = "bucketize",
    .inputs = {in::array("x"), in::tensor("boundaries")},
    .attributes = {attr<bool>("right")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = bucketize_type,
    .launch = launch_bucketize,
    .gradient = no_gradient,
    .vmap = vmap_bucketize,
};

Tensor bucketize(const Tensor& x, const Tensor& boundaries, const BucketizeOptions& options) {
  return apply<Tensor>(kBucketize, {x, sorted_boundaries(boundaries)}, {{"right", options.right}});
}

JaggedTensor bucketize(const JaggedTensor& x, const Tensor& boundaries,
                       const BucketizeOptions& options) {
  return apply<JaggedTensor>(kBucketize, {x, sorted_boundaries(boundaries)},
                             {{"right", options.right}});
}

}  // namespace jagged
