#include "src/ops/batching/batch_lists.h"

#include "jagged/copy.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"

namespace jagged {

Tensor list_for(const Tensor& list, Device device) {
  return list.device().is_cuda() ? list : to(list, device);
}

void check_list_device(std::string_view operation, std::string_view what, const Tensor& list,
                       const JaggedTensor& x) {
  if (list.device().is_cuda() && list.device() != x.device()) {
    fail(operation, "{} is on {}, but the {} are on {}; move one with to()", x, x.device(), what,
         list.device());
  }
}

void check_per_sequence(std::string_view operation, std::string_view what, const Tensor& list,
                        const SymInt& batch_size) {
  check_indices(operation, what, list);
  if (list.size(0) != batch_size) {
    fail(operation, "there are {} sequences, but {} {}", batch_size, list.size(0), what);
  }
}

Ragged build_ragged_from_batches(const Call& call, Device device,
                                 const std::function<OffsetsRule()>& describe) {
  Ragged placed;
  const auto place = [&] {
    OffsetsRule rule = describe();
    rule.device = device;
    placed = build_ragged(call, rule);
  };
  run_on(current_context(device), call, std::cref(place));
  return placed;
}

kernels::BatchLists lists_of(const Ragged& ragged, Device device) {
  const kernels::Lengths lengths = lengths_of(ragged, device, kernels::kMaxElements);
  return {lengths.count, tokens({}, ragged, device, kernels::kMaxElements).starts, lengths.lengths};
}

Ragged part_of_each(const Call& call, const Ragged& whole, const kernels::IntegerList& counts,
                    Device device, Part part) {
  return build_ragged_from_batches(call, device, [&]() -> OffsetsRule {
    return {.formula = kernels::PartOfEach{lists_of(whole, device), counts, part == Part::head},
            .count = whole.batch_size().value(),
            .length_bound = length_bound(whole),
            .token_bound = token_bound(whole)};
  });
}

}  // namespace jagged
