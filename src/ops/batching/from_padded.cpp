// Unpadding takes two steps: a placement, which is a Ragged over the B * L slots of the padded
// tensor, and then a copy of the placed tokens.

#include "jagged/copy.h"
#include "jagged/padding.h"
#include "kernels/interface/copy.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/batching/padded_batch.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

// The placements do not take the padded tensor, so that a trace can do without it.
Types place_at_side_type(const Call& call) {
  const Ragged& ragged = call.ragged(0);
  return {RaggedType{
      .batch_size = ragged.batch_size(), .device = ragged.device(), .same_lengths = ragged}};
}

Values build_at_side(const Call& call, const Types& /*types*/) {
  const Ragged& ragged = call.ragged(0);
  const int64_t width = call.size(1).value();
  const int64_t count = ragged.batch_size().value();
  const kernels::InRows rule{.starts = {},
                             .lengths = integer_list(ragged.lengths()),
                             .pad_left = call.attribute<bool>("pad_left"),
                             .width = width,
                             .pitch = width,
                             .capacity = count * width};
  return {build_ragged(
      call, {.formula = rule, .count = count, .device = ragged.device(), .same_lengths = ragged})};
}

Types place_by_mask_type(const Call& call) {
  return {RaggedType{call.tensor(0).size(0), call.tensor(0).device()}};
}

Values build_by_mask(const Call& call, const Types& /*types*/) {
  const kernels::Strided mask = strided(call.tensor(0));
  const kernels::ByMask rule{
      {mask.data, mask.dtype}, mask.strides[0], mask.strides[1], mask.sizes[1]};
  return {build_ragged(call, {.formula = rule,
                              .count = mask.sizes[0],
                              .device = call.tensor(0).device(),
                              .length_bound = mask.sizes[1]})};
}

SymInt slots(const Tensor& padded) { return padded.size(0) * padded.size(1); }

Types unpad_type(const Call& call) {
  const Tensor& padded = call.tensor(0);
  const Ragged& placed = call.ragged(1);
  const SymInt capacity = packed_capacity(placed, slots(padded));
  return {JaggedType{{padded.dtype(), splice(padded.sizes(), 0, 2, {capacity})}, placed.packed()}};
}

void launch_unpad(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided padded = strided(call.tensor(0));
  const auto& result = std::get<JaggedTensor>(results[0]);
  kernels::Tokens source = tokens(padded.without_first_dim(), call.ragged(1), context.device,
                                  slots(call.tensor(0)).value());
  // The placement already steps L tokens per row; this is what the real stride adds to that.
  source.sequence_stride = padded.strides[0] - padded.sizes[1] * padded.strides[1];
  context.launch(kernels::CopySequencesArgs{lengths_of(result), source, tokens(result)});
}

void unpad_gradient(Backward& backward) {
  const Tensor& padded = backward.call.tensor(0);
  const Tensor tokens =
      placed_in_zeros(backward.cotangent().jagged(), backward.call.ragged(1), slots(padded));
  backward.give(0, view(tokens, padded.sizes()));
}

}  // namespace

constexpr Op kPlaceAtSide = {
    .name = "from_padded",
    .inputs = {in::ragged("lengths"), in::size("width")},
    .attributes = {attr<bool>("pad_left")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = place_at_side_type,
    .try_view = build_at_side,
};

constexpr Op kPlaceByMask = {
    .name = "from_padded_mask",
    .inputs = {in::tensor("mask")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = place_by_mask_type,
    .try_view = build_by_mask,
};

constexpr Op kUnpad = {
    .name = "from_padded.tokens",
    .inputs = {in::tensor("padded"), in::ragged("placed")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = unpad_type,
    .launch = launch_unpad,
    .gradient = unpad_gradient,
};

JaggedTensor from_padded(const Tensor& padded, const Ragged& ragged,
                         const FromPaddedOptions& options) {
  const Checks checks(kPlaceAtSide.name);
  check_padded(kPlaceAtSide.name, padded, "lengths", ragged.batch_size());
  const auto placed = apply<Ragged>(kPlaceAtSide, {ragged, padded.size(1)},
                                    {{"pad_left", options.side == Side::left}});
  return apply<JaggedTensor>(kUnpad, {padded, placed});
}

JaggedTensor from_padded(const Tensor& padded, const Indices& lengths,
                         const FromPaddedOptions& options) {
  if (lengths.tensor().dim() == 2) {
    fail("from_padded", "lengths must be 1-D, not {}; for a mask, use from_padded_mask",
         lengths.tensor());
  }
  return from_padded(padded, Ragged::from_lengths(lengths), options);
}

JaggedTensor unpadded_like(const Tensor& padded, const JaggedTensor& like, Side side) {
  const int64_t dim = like.ragged_dim();
  if (dim == 1) return from_padded(padded, like.ragged(), {side});
  return transpose(from_padded(transpose(padded, 1, dim), like.ragged(), {side}), 1, dim);
}

JaggedTensor from_padded_mask(const Tensor& padded, const Tensor& mask) {
  const Checks checks(kPlaceByMask.name);
  check_padded(kPlaceByMask.name, padded);
  // A float mask is often additive, with 0 on the tokens, so it would be read inside out.
  if (is_floating_point(mask.dtype()) || mask.sizes() != Shape{padded.size(0), padded.size(1)}) {
    fail(kPlaceByMask.name, "the mask of {} must be bool or integer [{}, {}], not {}", padded,
         padded.size(0), padded.size(1), mask);
  }
  const bool is_readable = kernels::IndexOrBoolDTypes::contains(mask.dtype());
  const auto placed = apply<Ragged>(kPlaceByMask, {is_readable ? mask : to(mask, DType::int32)});
  return apply<JaggedTensor>(kUnpad, {padded, placed});
}

}  // namespace jagged
