#include "src/ops/batching/gather.h"

#include "jagged/copy.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"

namespace jagged {

void check_ids(std::string_view operation, const Value& ids) {
  const Operand x(ids);
  check_computable(operation, x, DType::int32);
  if (!kernels::IndexDTypes::contains(x.dtype())) {
    fail(operation, "the ids must be i32 or i64, not {}", x);
  }
}

FlatIds::FlatIds(std::string_view operation, const Value& ids, int64_t rows) {
  const Operand x(ids);
  values_ = x.packed_values();
  if (values_.dim() > 1 && !values_.is_contiguous()) values_ = clone(values_);
  const kernels::Strided list = strided(values_);
  ids_ = {.list = {list.data, list.dtype, list.rank == 1 ? list.strides[0] : 1},
          .count = list.numel(),
          .rows = rows};
  if (const JaggedTensor* batch = x.batch()) {
    ids_.capacity = list.sizes[batch->ragged_dim() - 1];
    ids_.lengths = lengths_of(batch->ragged(), batch->device(), ids_.capacity);
    for (int64_t dim = batch->ragged_dim(); dim < list.rank; ++dim) {
      ids_.ids_per_token *= list.sizes[dim];
    }
  }
  if (values_.device().is_cuda()) return;
  for (int64_t i = 0; i < ids_.count; ++i) {
    if (!ids_.is_row(ids_.row(i))) throw_fault(operation, ids_.fault(i));
  }
}

Type gathered_type(const Call& call, int64_t dim) {
  const Operand source(call.inputs[0]);
  const Operand ids(call.inputs[1]);
  Shape sizes = splice(source.value_sizes(), dim, dim + 1, ids.value_sizes());
  return source.batch() != nullptr ? source.result(source.dtype(), std::move(sizes))
                                   : ids.result(source.dtype(), std::move(sizes), dim);
}

void launch_gather(const Call& call, int64_t dim, const Value& result, Context::Impl& context) {
  const Tensor values = Operand(call.inputs[0]).packed_values();
  const kernels::Strided source = strided(values);
  const FlatIds flat(call.name, call.inputs[1], source.sizes[dim]);
  // The result, with the ids' dimensions merged into one.
  kernels::Strided destination = source;
  destination.data = static_cast<std::byte*>(values_of(result).mutable_data());
  destination.sizes[dim] = flat.ids().count;
  int64_t stride = 1;
  for (int axis = source.rank - 1; axis >= 0; --axis) {
    destination.strides[axis] = stride;
    stride *= destination.sizes[axis];
  }
  context.launch(kernels::GatherArgs{flat.ids(), source, destination, static_cast<int>(dim)});
}

void gather_gradient(Backward& backward) {
  gather_gradient(backward, backward.call.attribute<int64_t>("dim"));
}

void gather_gradient(Backward& backward, int64_t dim) {
  const Array source = backward.input(0);
  if (source.batch() == nullptr) {
    return backward.give(
        0, scattered_rows(source.sizes(), dim, backward.input(1), backward.cotangent()));
  }
  const JaggedType type = packed_type(source.jagged(), source.dtype());
  const Tensor rows = scattered_rows(type.values.sizes, dim, backward.input(1),
                                     packed_rows(backward.cotangent(), source));
  backward.give(0, JaggedTensor(rows, type.ragged, type.ragged_dim));
}

}  // namespace jagged
