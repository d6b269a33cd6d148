// Selecting sequences takes two steps, as unpadding does: where each lies, and then a copy.

#include <algorithm>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/sequences.h"
#include "kernels/interface/copy.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/batching/batch_lists.h"
#include "src/ops/batching/gather.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

constexpr std::string_view kSelectName = "index_select";

Types dense_type(const Call& call) {
  check_indices(call.name, "indices", call.tensor(1));
  return {gathered_type(call, call.attribute<int64_t>("dim"))};
}

void launch_dense(const Call& call, const Values& results, Context::Impl& context) {
  launch_gather(call, call.attribute<int64_t>("dim"), results[0], context);
}

Types pick_type(const Call& call) {
  check_indices(call.name, "indices", call.tensor(1));
  return {RaggedType{call.tensor(1).size(0), common_device(call.name, call.inputs).value()}};
}

Values build_picked(const Call& call, const Types& /*types*/) {
  const Ragged& from = call.ragged(0);
  const Device device = common_device(call.name, call.inputs).value();
  return {build_ragged_from_batches(call, device, [&]() -> OffsetsRule {
    return {
        .formula = kernels::PickedSequences{lists_of(from, device), integer_list(call.inputs[1])},
        .count = call.tensor(1).size(0).value(),
        .length_bound = length_bound(from)};
  })};
}

enum : uint8_t { kBatch, kPicked, kTokenBound };

Types picked_type(const Call& call) {
  const JaggedTensor& x = call.jagged(kBatch);
  const Ragged& picked = call.ragged(kPicked);
  if (call.has(kTokenBound) && call.size(kTokenBound) < 0) {
    fail(call.name, "token_bound = {} is negative", call.size(kTokenBound));
  }
  // The kernel checks a bound on lengths that are on a GPU.
  const SymInt tokens = picked.device().is_cuda() ? call.size(kTokenBound) : picked.num_tokens();
  if (call.has(kTokenBound) && tokens > call.size(kTokenBound)) {
    throw_fault(call.name, {kernels::Problem::past_capacity,
                            {estimate(picked.batch_size()), estimate(tokens),
                             estimate(call.size(kTokenBound))}});
  }
  return {JaggedType{{x.dtype(), with_size(x.values().sizes(), x.ragged_dim() - 1, tokens)},
                     picked.packed(),
                     x.ragged_dim()}};
}

void launch_picked(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided rows = token_rows(call.jagged(kBatch));
  const auto& result = std::get<JaggedTensor>(results[0]);
  context.launch(kernels::CopySequencesArgs{
      lengths_of(result), tokens(rows, call.ragged(kPicked), context.device, rows.sizes[0]),
      tokens(result)});
}

void picked_gradient(Backward& backward) {
  const JaggedTensor& x = backward.call.jagged(kBatch);
  const Ragged& picked = backward.call.ragged(kPicked);
  const JaggedTensor g = backward.cotangent().jagged();
  const int64_t dim = x.ragged_dim() - 1;
  // Spare tokens add zeros to token 0, which an empty buffer would lack.
  const Shape sizes = with_size(x.values().sizes(), dim, x.values().size(dim) + 1);
  const Tensor starts = slice(picked.offsets(), 0, 0, picked.batch_size());
  const Tensor buffer = scattered_rows(sizes, dim, position_ids(g, {.starts = starts}), g);
  backward.give(kBatch, JaggedTensor(buffer, x.ragged(), x.ragged_dim()));
}

JaggedTensor select_sequences(const JaggedTensor& x, const Tensor& indices,
                              const std::optional<SymInt>& token_bound) {
  check_list_device(kSelectName, "indices", indices, x);
  // Without a bound, the result's size needs the lengths on the host.
  const JaggedTensor source = token_bound ? x : with_host_lengths(x);
  const Tensor list =
      token_bound ? list_for(indices, source.ragged().device()) : to(indices, Device::cpu());
  const auto picked = apply<Ragged>(kPickSequences, {source.ragged(), list});
  return apply<JaggedTensor>(kCopyPicked, {source, picked, optional_value(token_bound)});
}

}  // namespace

constexpr Op kIndexSelect = {
    .name = kSelectName,
    .inputs = {in::array("x"), in::tensor("indices")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = dense_type,
    .launch = launch_dense,
    .gradient = gather_gradient,
    .vmap = vmap_index_select,
};

constexpr Op kPickSequences = {
    .name = "index_select.sequences",
    .inputs = {in::ragged("lengths"), in::tensor("indices")},
    .effects = Effects::none,
    .shape_rule = pick_type,
    .try_view = build_picked,
};

constexpr Op kCopyPicked = {
    .name = "index_select.tokens",
    .inputs = {in::batch("x"), in::ragged("picked"), in::size("token_bound").optional()},
    .effects = Effects::none,
    .shape_rule = picked_type,
    .launch = launch_picked,
    .gradient = picked_gradient,
};

Tensor index_select(const Tensor& x, Dim dim, const Indices& indices) {
  return apply<Tensor>(kIndexSelect, {x, list_for(indices.tensor(), x.device())},
                       {{"dim", wrap_dim(kSelectName, x, dim)}});
}

JaggedTensor index_select(const JaggedTensor& x, Dim dim, const Indices& indices,
                          const IndexSelectOptions& options) {
  dim = wrap_dim(kSelectName, x, dim);
  if (dim == 0) return select_sequences(x, indices.tensor(), options.token_bound);
  if (dim == x.ragged_dim()) {
    fail(kSelectName, "the ragged dimension of {} takes no indices; use masked_select or slice", x);
  }
  if (options.token_bound) fail(kSelectName, "token_bound is for dimension 0, not {}", dim);
  return apply<JaggedTensor>(kIndexSelect, {x, list_for(indices.tensor(), x.device())},
                             {{"dim", dim - 1}});
}

}  // namespace jagged
