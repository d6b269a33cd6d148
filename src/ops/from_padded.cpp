// Unpadding takes two steps: a placement, which is a Ragged over the B * L slots of the padded
// tensor, and then a copy of the placed tokens.

#include <algorithm>

#include "jagged/padding.h"
#include "kernels/element.h"
#include "src/core/context_impl.h"
#include "src/core/op.h"
#include "src/core/ragged_impl.h"
#include "src/core/shape.h"
#include "src/core/tensor_impl.h"
#include "src/ops/padded_batch.h"

namespace jagged {
namespace {

Types place_at_side_type(const Call& call) {
  const Tensor& padded = call.tensor(0);
  const Ragged& ragged = call.ragged(1);
  check_padded(call.name, padded, "lengths", ragged.batch_size());
  if (ragged.max_seqlen() > padded.size(1)) {
    const std::vector<int64_t>& lengths = host_lengths(ragged);
    const auto longest = std::ranges::max_element(lengths);
    fail(call.name, "sequence {} has length {}, more than the rows of {} hold",
         longest - lengths.begin(), *longest, padded);
  }
  return {RaggedType{ragged.batch_size()}};
}

Values derive_place_at_side(const Call& call, const Types& /*types*/) {
  const int64_t width = call.tensor(0).size(1).value();
  const std::vector<int64_t>& lengths = host_lengths(call.ragged(1));
  const bool pad_left = call.attribute<bool>("pad_left");
  std::vector<int64_t> offsets(lengths.size() + 1, std::ssize(lengths) * width);
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    offsets[i] = i * width + (pad_left ? width - lengths[i] : 0);
  }
  return {with_offsets(call.ragged(1), std::move(offsets))};
}

Types place_by_mask_type(const Call& call) {
  const Tensor& padded = call.tensor(0);
  const Tensor& mask = call.tensor(1);
  check_padded(call.name, padded);
  // A float mask is often additive, with 0 on the tokens, so it would be read inside out.
  if (is_floating_point(mask.dtype()) || mask.sizes() != Shape{padded.size(0), padded.size(1)}) {
    fail(call.name, "the mask of {} must be bool or integer [{}, {}], not {}", padded,
         padded.size(0), padded.size(1), mask);
  }
  return {RaggedType{padded.size(0)}};
}

template <class T>
kernels::Span tokens_in_row(std::string_view operation, const kernels::Strided& mask, int64_t row) {
  const T* flags = reinterpret_cast<const T*>(mask.data);
  kernels::Span span;
  for (int64_t column = 0; column < mask.sizes[1]; ++column) {
    const auto flag =
        kernels::convert<int64_t>(flags[row * mask.strides[0] + column * mask.strides[1]]);
    if (flag == 0) continue;
    if (flag != 1) fail(operation, "mask[{}, {}] = {} is neither 0 nor 1", row, column, flag);
    if (span.empty()) span = {column, column};
    if (span.end != column) {
      fail(operation, "mask[{}, {}] is padding between tokens; a row's tokens must be adjacent",
           row, span.end);
    }
    ++span.end;
  }
  return span;
}

Values derive_place_by_mask(const Call& call, const Types& /*types*/) {
  const kernels::Strided mask = strided(call.tensor(1));
  std::vector<int64_t> lengths(mask.sizes[0]);
  std::vector<int64_t> offsets(mask.sizes[0] + 1, mask.numel());
  kernels::visit_dtype(mask.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < mask.sizes[0]; ++row) {
      const kernels::Span span = tokens_in_row<T>(call.name, mask, row);
      offsets[row] = row * mask.sizes[1] + span.begin;
      lengths[row] = span.size();
    }
  });
  return {with_offsets(make_ragged(std::move(lengths)), std::move(offsets))};
}

Types unpad_type(const Call& call) {
  const Tensor& padded = call.tensor(0);
  const Ragged& placement = call.ragged(1);
  return {JaggedType{{padded.dtype(), splice(padded.sizes(), 0, 2, {placement.num_tokens()})},
                     placement.packed()}};
}

void launch_unpad(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided padded = strided(call.tensor(0));
  const Ragged& placement = call.ragged(1);
  const kernels::Tokens source{
      .rows = padded.without_first_dim(),
      .starts = host_offsets(placement).data(),
      // The placement already steps L tokens per row; this is what the real stride adds to that.
      .sequence_stride = padded.strides[0] - padded.sizes[1] * padded.strides[1]};
  context.launch(&kernels::Backend::copy_sequences,
                 {lengths_of(placement), source, tokens(std::get<JaggedTensor>(results[0]))});
}

constexpr Op kPlaceAtSide{"from_padded", place_at_side_type, derive_place_at_side};
constexpr Op kPlaceByMask{"from_padded_mask", place_by_mask_type, derive_place_by_mask};
constexpr Op kUnpad{"unpad", unpad_type, nullptr, launch_unpad};

}  // namespace

JaggedTensor from_padded(const Tensor& padded, const Ragged& ragged,
                         const FromPaddedOptions& options) {
  const auto placement =
      apply<Ragged>(kPlaceAtSide, {padded, ragged}, {{"pad_left", options.side == Side::left}});
  return apply<JaggedTensor>(kUnpad, {padded, placement});
}

JaggedTensor from_padded(const Tensor& padded, const Indices& lengths,
                         const FromPaddedOptions& options) {
  if (lengths.tensor().dim() == 2) {
    fail("from_padded", "lengths must be 1-D, not {}; for a mask, use from_padded_mask",
         lengths.tensor());
  }
  return from_padded(padded, Ragged::from_lengths(lengths), options);
}

JaggedTensor from_padded_mask(const Tensor& padded, const Tensor& mask) {
  return apply<JaggedTensor>(kUnpad, {padded, apply<Ragged>(kPlaceByMask, {padded, mask})});
}

}  // namespace jagged
