#include "kernels/interface/indexing/index_add.h"

#include "kernels/interface/copy.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/batch_lists.h"
#include "src/ops/batching/gather.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

constexpr std::string_view kIndexAddName = "index_add";

enum : uint8_t { kAddedTo, kAddedAt, kAdded };

Types index_add_type(const Call& call) {
  const Tensor& x = call.tensor(kAddedTo);
  const Tensor& source = call.tensor(kAdded);
  check_floating(call.name, "x", Operand(call.inputs[kAddedTo]));
  check_floating(call.name, "the source", Operand(call.inputs[kAdded]));
  check_indices(call.name, "indices", call.tensor(kAddedAt));
  const Shape sizes =
      with_size(x.sizes(), call.attribute<int64_t>("dim"), call.tensor(kAddedAt).size(0));
  if (source.sizes() != sizes) {
    fail(call.name, "the source for {} and these indices must be {}, not {}", x, sizes, source);
  }
  return {TensorType{DType::float32, x.sizes()}};
}

void launch_index_add(const Call& call, const Values& results, Context::Impl& context) {
  const auto& sums = std::get<Tensor>(results[0]);
  const std::span<const SymInt> sizes = sums.sizes();
  const auto dim = call.attribute<int64_t>("dim");
  const FlatIds flat(call.name, call.inputs[kAddedAt], sizes[dim].value());
  const Tensor source = contiguous(to(call.tensor(kAdded), DType::float32));
  context.launch(kernels::CopyArgs{strided(call.tensor(kAddedTo)), strided(sums)});
  context.launch(kernels::IndexAddArgs{.ids = flat.ids(),
                                       .planes = product(sizes.first(dim)).value(),
                                       .width = product(sizes.subspan(dim + 1)).value(),
                                       .source = source.data<float>(),
                                       .sums = sums.mutable_data<float>()});
}

void index_add_gradient(Backward& backward) {
  const Call& call = backward.call;
  const Tensor g = backward.cotangent().dense();
  backward.give(kAddedTo, g);
  backward.give(kAdded, [&] {
    return index_select(g, call.attribute<int64_t>("dim"), call.tensor(kAddedAt));
  });
}

}  // namespace

constexpr Op kIndexAdd = {
    .name = kIndexAddName,
    .inputs = {in::tensor("x"), in::tensor("indices"), in::tensor("source")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = index_add_type,
    .launch = launch_index_add,
    .gradient = index_add_gradient,
};

Tensor index_add(const Tensor& x, Dim dim, const Indices& indices, const Tensor& source) {
  return to(apply<Tensor>(kIndexAdd, {x, list_for(indices.tensor(), x.device()), source},
                          {{"dim", wrap_dim(kIndexAddName, x, dim)}}),
            x.dtype());
}

}  // namespace jagged
