#include "src/ops/elementwise/broadcast.h"

#include <algorithm>

#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/array.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

[[noreturn]] void fail_to_broadcast(const Call& call, std::string_view advice = "") {
  std::string shapes;
  for (const Value& x : call.inputs) {
    if (has_elements(x)) shapes += (shapes.empty() ? "" : " and ") + describe(Operand(x));
  }
  fail(call.name, "{} do not broadcast together{}", shapes, advice);
}

void broadcast_into(const Call& call, SymInt& size, const SymInt& other) {
  if (!size.is_symbolic() && !other.is_symbolic() && size == other) return;
  std::optional<SymInt> common = broadcast_size(size, other);
  if (!common) fail_to_broadcast(call);
  size = std::move(*common);
}

Shape dense_sizes(const Call& call) {
  int64_t rank = 0;
  for (const Value& input : call.inputs) {
    if (const auto* x = std::get_if<Tensor>(&input)) rank = std::max(rank, x->dim());
  }
  Shape sizes(rank, 1);
  for (const Value& input : call.inputs) {
    const auto* x = std::get_if<Tensor>(&input);
    if (x == nullptr) continue;
    const Shape& own = x->sizes();
    for (size_t back = 1; back <= own.size(); ++back) {
      broadcast_into(call, sizes[sizes.size() - back], own[own.size() - back]);
    }
  }
  return sizes;
}

void broadcast_values(const Call& call, Shape& sizes, const JaggedTensor& first,
                      const JaggedTensor& x) {
  if (x.dim() != first.dim() || x.ragged_dim() != first.ragged_dim()) {
    fail_to_broadcast(call, "; line up their dimensions with unsqueeze or transpose");
  }
  check_same_lengths(call.name, first, x);
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (dim != x.ragged_dim() - 1) broadcast_into(call, sizes[dim], x.values().sizes()[dim]);
  }
}

void broadcast_values(const Call& call, Shape& sizes, const JaggedTensor& first, const Tensor& x) {
  int64_t dim = first.dim() - x.dim();
  if (dim < 0) fail_to_broadcast(call, "; the batch's dimension must stay first");
  for (const SymInt& size : x.sizes()) {
    if (dim == first.ragged_dim()) {
      if (size != 1) {
        fail_to_broadcast(call,
                          "; a dense size must be 1 at the ragged dimension, as in [B, 1, D], and "
                          "a table by position is read with embedding(position_ids(x), table)");
      }
    } else if (dim > 0) {
      broadcast_into(call, sizes[dim - 1], size);
    } else if (!broadcasts_to(size, first.ragged().batch_size())) {
      fail_to_broadcast(call);
    }
    ++dim;
  }
}

}  // namespace

Type broadcast_type(const Call& call, DType dtype) {
  const auto found = std::ranges::find_if(
      call.inputs, [](const Value& x) { return std::holds_alternative<JaggedTensor>(x); });
  if (found == call.inputs.end()) return TensorType{dtype, dense_sizes(call)};
  const auto& first = std::get<JaggedTensor>(*found);
  JaggedType type = packed_type(first, dtype);
  for (const Value& input : call.inputs) {
    if (const auto* dense = std::get_if<Tensor>(&input)) {
      broadcast_values(call, type.values.sizes, first, *dense);
    } else if (const auto* x = std::get_if<JaggedTensor>(&input); x != nullptr && x != &first) {
      broadcast_values(call, type.values.sizes, first, *x);
    }
  }
  return type;
}

// A batch is as good as dense if its operands are packed, and the host knows where they end.
void follow_sequences(const Call& call, const Value& value, kernels::ElementwiseArgs& args) {
  if (!std::holds_alternative<JaggedTensor>(value)) return;
  const auto& result = std::get<JaggedTensor>(value);
  bool is_dense = true;
  for (int k = 0; k < args.inputs; ++k) {
    const auto* x = std::get_if<JaggedTensor>(&call.inputs[k]);
    is_dense &= x != nullptr ? is_known_packed(x->ragged()) && !x->ragged().device().is_cuda()
                             : args.arrays[k].sequence_stride == 0;
  }
  if (is_dense) return;
  args.lengths = lengths_of(result);
  for (int k = 0; k <= kernels::ElementwiseArgs::kResult; ++k) {
    kernels::Tokens& array = args.arrays[k];
    const kernels::Strided rows = move_dim(array.rows, result.ragged_dim() - 1, 0);
    const auto* x = k < args.inputs ? std::get_if<JaggedTensor>(&call.inputs[k]) : nullptr;
    array.starts = args.lengths->packed_offsets;
    if (x != nullptr) array = tokens(*x);
    array.rows = rows;
  }
}

kernels::Tokens broadcast_view(const Value& x, const kernels::Strided& result) {
  const Tensor::Impl& own = detail::Access::impl(values_of(x));
  const auto* batch = std::get_if<JaggedTensor>(&x);
  kernels::Tokens array{{own.data, own.dtype, result.rank, result.sizes}};
  const int64_t skipped = result.rank - std::ssize(own.sizes);
  for (int64_t dim = 0; dim < std::ssize(own.sizes); ++dim) {
    const bool has_tokens = batch != nullptr && dim == batch->ragged_dim() - 1;
    if (!has_tokens && own.sizes[dim].value() == 1) continue;
    (dim + skipped < 0 ? array.sequence_stride : array.rows.strides[dim + skipped]) =
        own.strides[dim];
  }
  return array;
}

}  // namespace jagged
