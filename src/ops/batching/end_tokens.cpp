#include <algorithm>

#include "jagged/sequences.h"
#include "kernels/interface/indexing/gather.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/op.h"
#include "src/ops/fill_value.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

FillValue fill_value(const Call& call) {
  return {call.name, "fill", call.attribute<Scalar>("fill"), call.jagged(0).dtype()};
}

Types end_token_type(const Call& call) {
  const JaggedTensor& x = call.jagged(0);
  fill_value(call);
  Shape sizes = x.values().sizes();
  std::shift_right(sizes.begin(), sizes.begin() + x.ragged_dim(), 1);
  sizes[0] = x.size(0);
  return {TensorType{x.dtype(), std::move(sizes)}};
}

template <bool kIsLast>
void launch_end_token(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& x = call.jagged(0);
  const FillValue value = fill_value(call);
  const kernels::Tokens source = tokens(x);
  context.launch(kernels::GatherArgs{.picks = kernels::EndTokens{lengths_of(x), source, kIsLast},
                                     .source = source.rows,
                                     .destination = strided(std::get<Tensor>(results[0])),
                                     .fill_value = value.bytes.data()});
}

template <bool kIsLast>
void end_token_gradient(Backward& backward) {
  const JaggedTensor& x = backward.call.jagged(0);
  const JaggedTensor positions = position_ids(x);
  const JaggedTensor is_end =
      kIsLast ? positions == unsqueeze(to(x.lengths(), x.device()), 1) - 1 : positions == 0;
  const Shape sizes =
      with_size(with_size(Shape(x.dim(), 1), 0, -1), x.ragged_dim(), x.nested_int());
  backward.give(0, where(view(is_end, sizes), unsqueeze(backward.cotangent(), x.ragged_dim()), 0));
}

}  // namespace

constexpr Op kFirstToken = {
    .name = "first_token",
    .inputs = {in::batch("x")},
    .attributes = {attr<Scalar>("fill")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = end_token_type,
    .launch = launch_end_token<false>,
    .gradient = end_token_gradient<false>,
};

constexpr Op kLastToken = {
    .name = "last_token",
    .inputs = {in::batch("x")},
    .attributes = {attr<Scalar>("fill")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = end_token_type,
    .launch = launch_end_token<true>,
    .gradient = end_token_gradient<true>,
};

Tensor first_token(const JaggedTensor& x, const EndTokenOptions& options) {
  return apply<Tensor>(kFirstToken, {x}, {{"fill", options.fill}});
}

Tensor last_token(const JaggedTensor& x, const EndTokenOptions& options) {
  return apply<Tensor>(kLastToken, {x}, {{"fill", options.fill}});
}

}  // namespace jagged
