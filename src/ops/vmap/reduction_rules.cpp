// Operations along one dimension.

#include <algorithm>

#include "src/core/ragged/ragged_impl.h"
#include "src/ops/table.h"
#include "src/ops/vmap/batching.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

// Kernels work along the last of the varying dimensions, so an earlier one must move there.
int64_t workable_dim(const Batched& x, int64_t dim) {
  return x.sequences->varies(x.sizes[dim]) ? x.varying_dims().back() : dim;
}

// Without dimension `dim`.
Batched reduced(const Op& op, const Batched& whole, int64_t dim) {
  const int64_t along = workable_dim(whole, dim);
  const Batched x = whole.moved(dim, along);
  const auto [carrier, at] = x.exposing(along);
  const Value input = carrier.value();
  const Attribute attributes[] = {{"dim", at}, {"keepdim", false}, {"kept_at", at}};
  Array result(jagged::apply(op, {&input, 1}, attributes)[0]);
  const Shape sizes = splice(x.sizes, along, along + 1, {});
  const Dims left = x.sequences->varying_dims(sizes);
  if (!left.empty() && result.batch() == nullptr) {
    const JaggedTensor rows = x.sequences->positions(sizes[left[0]], x.device());
    result = JaggedTensor(result.dense(), on_host(rows.ragged()));
  }
  return x.with(result, sizes);
}

}  // namespace

void vmap_along(Batching& batching) {
  const auto dim = batching.call.attribute<int64_t>("dim");
  const Batched whole = batching.whole();
  const int64_t along = workable_dim(whole, dim);
  const Batched x = whole.moved(dim, along);
  const auto [carrier, at] = x.exposing(along);
  const Array result(batching.call_with({carrier.value()}, at)[0]);
  batching.give(x.with(result, x.sizes).moved(along, dim));
}

void vmap_reduction(Batching& batching) {
  const Op& op = batching.op;
  const auto dim = batching.call.attribute<int64_t>("dim");
  Batched x = batching.whole();
  if (dim >= 0) return batching.give(x, reduced(op, x, dim).carrier.value());
  // Only an index depends on the order of all elements.
  if (&op != &kArgmax && &op != &kArgmin) {
    std::ranges::stable_partition(x.sizes, [&](auto& size) { return x.sequences->varies(size); });
  }
  if (const std::optional<Batched> list = x.reshaped({product(x.sizes)})) {
    batching.give(reduced(op, *list, 0));
  }
}

void vmap_topk(Batching& batching) {
  const auto dim = batching.call.attribute<int64_t>("dim");
  const Batched x = batching.whole();
  const auto [carrier, at] = x.exposing(dim);
  std::optional<Values> inputs;
  if (!batching.sequences.varies(x.sizes[dim])) {
    inputs = batching.inputs_with({carrier.value()});
  } else if (x.varying_dims().back() == dim &&
             known_equal(batching.result().sizes[dim], x.sizes[dim])) {
    // A sort.
    inputs = {carrier.value(), SymInt(kMaxElements), carrier.value()};
  }
  if (!inputs) return;
  for (const Value& result : batching.call_with(*inputs, at)) batching.give(x, result);
}

void vmap_gather(Batching& batching) {
  const auto dim = batching.call.attribute<int64_t>("dim");
  const Batched x = batching.whole(0).unshared().moved(dim, 0);
  const Batched index = batching.whole(1).unshared().moved(dim, 0);
  const Dims of_x = x.varying_dims();
  const Dims of_index = index.varying_dims();
  const auto is_at_most_first = [](const Dims& dims) { return dims.empty() || dims.back() == 0; };
  const bool is_along_sequences = is_at_most_first(of_x) && is_at_most_first(of_index);
  if (!is_along_sequences && (of_x != of_index || of_x.front() == 0)) return;
  const auto [source, at] = x.exposing(0);
  const Array result(batching.call_with({source.value(), index.exposing(0).first.value()}, at)[0]);
  batching.give(index.with(result, index.sizes).moved(0, dim));
}

}  // namespace jagged
