// Three steps: list the kept tokens, build a Ragged from their counts, and gather them.

#include "jagged/batching.h"
#include "kernels/interface/indexing/find_kept.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/ops/batching/gather.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

Types find_type(const Call& call) {
  const JaggedTensor& x = call.jagged(0);
  const JaggedTensor& mask = call.jagged(1);
  check_computable(call.name, mask, DType::boolean);
  if (mask.dtype() != DType::boolean || mask.dim() != 2) {
    fail(call.name, "the mask of {} must be bool[B, j], not {}", x, mask);
  }
  check_same_lengths(call.name, x, mask);
  return {TensorType{DType::int64, {packed_capacity(x)}}, TensorType{DType::int64, {x.size(0)}}};
}

void launch_find(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& x = call.jagged(0);
  context.launch(kernels::FindKeptArgs{lengths_of(x), tokens(x), tokens(call.jagged(1)),
                                       std::get<Tensor>(results[0]).mutable_data<int64_t>(),
                                       std::get<Tensor>(results[1]).mutable_data<int64_t>()});
}

Types place_type(const Call& call) {
  return {RaggedType{call.tensor(1).size(0), call.jagged(0).device(), true}};
}

Values build_kept(const Call& call, const Types& /*types*/) {
  const JaggedTensor& x = call.jagged(0);
  return {build_ragged(call, {.formula = kernels::FromLists{{}, integer_list(call.inputs[1])},
                              .count = x.size(0).value(),
                              .device = x.device(),
                              .length_bound = length_bound(x.ragged()),
                              .token_bound = packed_capacity(x).value(),
                              .packed = true})};
}

Types kept_type(const Call& call) { return {gathered_type(call, call.attribute<int64_t>("dim"))}; }

void launch_kept(const Call& call, const Values& results, Context::Impl& context) {
  launch_gather(call, call.attribute<int64_t>("dim"), results[0], context);
}

}  // namespace

constexpr Op kFindKept = {
    .name = "masked_select",
    .inputs = {in::batch("x"), in::batch("mask")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = find_type,
    .launch = launch_find,
};

constexpr Op kPlaceKept = {
    .name = "masked_select.lengths",
    .inputs = {in::batch("x"), in::tensor("counts")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = place_type,
    .try_view = build_kept,
};

constexpr Op kCopyKept = {
    .name = "masked_select.tokens",
    .inputs = {in::tensor("values"), in::batch("kept")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = kept_type,
    .launch = launch_kept,
    .gradient = gather_gradient,
};

JaggedTensor masked_select(const JaggedTensor& x, const JaggedTensor& mask) {
  const Value inputs[] = {x, mask};
  const Values found = jagged::apply(kFindKept, inputs);
  const JaggedTensor kept(std::get<Tensor>(found[0]), apply<Ragged>(kPlaceKept, {x, found[1]}));
  return apply<JaggedTensor>(kCopyKept, {x.values(), kept}, {{"dim", x.ragged_dim() - 1}});
}

}  // namespace jagged
