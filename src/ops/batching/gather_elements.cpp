#include "kernels/interface/indexing/gather_elements.h"

#include "jagged/batching.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/batching/gather.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/views/move_dim.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

constexpr std::string_view kGatherName = "gather";

// -1 for a Tensor.
int64_t ragged_dim_or_none(const Array& x) {
  return x.batch() != nullptr ? x.jagged().ragged_dim() : -1;
}

void check_gather_layout(const Array& x, const Array& index, int64_t dim) {
  const int64_t own = ragged_dim_or_none(x);
  const int64_t other = ragged_dim_or_none(index);
  const bool is_along_tokens = own == dim || other == dim;
  const bool fits = is_along_tokens ? dim == 1 && own <= 1 && other <= 1 : own == other && own <= 1;
  if (x.dim() != index.dim() || dim >= x.dim() || dim < (own > 0 ? 1 : 0) || !fits) {
    fail(kGatherName,
         "along dimension {}, the index for {} must have its rank and its ragged dimension, not {}",
         dim, x, index);
  }
}

Types gather_elements_type(const Call& call) {
  const Array x(call.inputs[0]);
  const Array index(call.inputs[1]);
  const auto dim = call.attribute<int64_t>("dim");
  check_ids(call.name, call.inputs[1]);
  check_gather_layout(x, index, dim);
  for (int64_t other = 0; other < x.dim(); ++other) {
    if (other == dim) continue;
    if (x.is_ragged_in(other)) {
      check_same_lengths(call.name, x.jagged(), index.jagged());
    } else if (x.size(other) != index.size(other)) {
      fail(call.name, "the index {} does not fit dimension {} of {}", index, other, x);
    }
  }
  return {Operand(call.inputs[1]).result(x.dtype())};
}

void launch_gather_elements(const Call& call, const Values& results, Context::Impl& context) {
  const auto dim = call.attribute<int64_t>("dim");
  const SegmentedInput x(Operand(call.inputs[0]), dim);
  const SegmentedInput index(Operand(call.inputs[1]), dim);
  kernels::GatherElementsArgs args{x.segments(), index.segments(), data_of(results[0])};
  if (const Array given(call.inputs[1]); given.batch() != nullptr && !given.is_ragged_in(dim)) {
    const Shape& sizes = given.values().sizes();
    args.tokens = lengths_of(given.jagged());
    args.tokens.token_bound =
        std::min(args.tokens.token_bound, packed_capacity(call.jagged(0)).value());
    args.segments_per_token = product(std::span(sizes).subspan(1, dim - 2)).value();
  }
  kernels::Fault fault;
  args.fault = &fault;
  context.launch(args);
  if (fault) throw_fault(call.name, fault);
}

void gather_elements_gradient(Backward& backward) {
  const Call& call = backward.call;
  backward.give(0, scattered_elements(call.inputs[0], call.attribute<int64_t>("dim"),
                                      backward.input(1), backward.cotangent()));
}

Array moved_dim(const Array& x, int64_t from, int64_t to) {
  return x.visit([&](const auto& own) { return with_dim_moved(own, from, to); });
}

Array gather_along(Array x, int64_t dim, const Array& index) {
  dim = wrap_dim(kGatherName, x, dim);
  const int64_t ragged_dim = std::max(ragged_dim_or_none(x), ragged_dim_or_none(index));
  if (ragged_dim > 0 && dim == 0) {
    fail(kGatherName, "dimension 0 of {} is the batch's; use index_select", x);
  }
  if (x.dim() == index.dim() && ragged_dim > 1) {
    const Array result = gather_along(moved_dim(x, ragged_dim, 1),
                                      dim == ragged_dim  ? 1
                                      : dim < ragged_dim ? dim + 1
                                                         : dim,
                                      moved_dim(index, ragged_dim, 1));
    return moved_dim(result, 1, ragged_dim);
  }
  check_gather_layout(x, index, dim);
  for (int64_t other = ragged_dim > 0 ? 1 : 0; other < x.dim(); ++other) {
    if (other == dim || other == ragged_dim || equal_in_example(x.size(other), index.size(other)))
      continue;
    x = x.visit([&](const auto& own) { return slice(own, other, 0, index.size(other)); });
  }
  // A CUDA graph's spare sequences have no token for a dense index to name.
  const Op& op = x.batch() != nullptr && index.batch() == nullptr ? kGatherTokens : kGatherElements;
  const Value inputs[] = {x.value(), index.value()};
  const Attribute attributes[] = {{"dim", dim}};
  return Array(jagged::apply(op, inputs, attributes)[0]);
}

}  // namespace

constexpr Op kGatherElements = {
    .name = kGatherName,
    .inputs = {in::array("x"), in::array("index")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = gather_elements_type,
    .launch = launch_gather_elements,
    .gradient = gather_elements_gradient,
    .vmap = vmap_gather,
};

constexpr Op kGatherTokens = {
    .name = "gather.tokens",
    .inputs = {in::batch("x"), in::tensor("index")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .shape_rule = gather_elements_type,
    .launch = launch_gather_elements,
    .gradient = gather_elements_gradient,
};

Tensor gather(const Tensor& x, Dim dim, const Tensor& index) {
  return gather_along(x, dim, index).dense();
}

Tensor gather(const JaggedTensor& x, Dim dim, const Tensor& index) {
  return gather_along(x, dim, index).dense();
}

JaggedTensor gather(const Tensor& x, Dim dim, const JaggedTensor& index) {
  return gather_along(x, dim, index).jagged();
}

JaggedTensor gather(const JaggedTensor& x, Dim dim, const JaggedTensor& index) {
  return gather_along(x, dim, index).jagged();
}

}  // namespace jagged
