// Joining dense tensors, and batches along a feature dimension.

#include "src/ops/batching/cat.h"
#include "src/ops/gradient.h"

#include "jagged/batching.h"
#include "kernels/interface/copy.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

constexpr std::string_view kCatName = "cat";

Types cat_type(const Call& call) {
  const auto dim = call.attribute<int64_t>("dim");
  const Operand first(call.inputs[0]);
  const int64_t value_dim = first.feature_dim(call.name, dim);
  const DType dtype = check_parts(call.inputs, dim);
  Shape sizes = with_size(first.value_sizes(), value_dim, 0);
  for (const Value& part : call.inputs) {
    if (const auto* batch = std::get_if<JaggedTensor>(&part)) {
      check_same_lengths(call.name, *first.batch(), *batch);
    }
    sizes[value_dim] = sizes[value_dim] + values_of(part).sizes()[value_dim];
  }
  return {first.result(dtype, std::move(sizes))};
}

void launch_cat(const Call& call, const Values& results, Context::Impl& context) {
  const auto* batch = std::get_if<JaggedTensor>(results.data());
  const int64_t dim = call.attribute<int64_t>("dim") - (batch != nullptr ? 1 : 0);
  const kernels::Strided whole = strided(values_of(results[0]));
  int64_t filled = 0;
  for (const Value& input : call.inputs) {
    kernels::Strided part = whole;
    part.sizes[dim] = values_of(input).sizes()[dim].value();
    if (whole.numel() > 0) part.data = whole.at(filled * whole.strides[dim]);
    filled += part.sizes[dim];
    if (batch == nullptr) {
      context.launch(kernels::CopyArgs{strided(std::get<Tensor>(input)), part});
      continue;
    }
    kernels::Tokens destination = tokens(*batch);
    destination.rows = move_dim(part, batch->ragged_dim() - 1, 0);
    context.launch(kernels::CopySequencesArgs{lengths_of(*batch),
                                              tokens(std::get<JaggedTensor>(input)), destination});
  }
}

void cat_gradient(Backward& backward) {
  share_gradient_along(backward, backward.call.attribute<int64_t>("dim"));
}

template <class AnyTensor>
int64_t wrap_cat_dim(const std::vector<AnyTensor>& parts, int64_t dim) {
  if (parts.empty()) fail(kCatName, "an empty list has no dtype or shape");
  return wrap_dim(kCatName, parts[0], dim);
}

// Whether two parts agree in all but dimension `dim` and their sequences.
bool fit_together(const Operand& a, const Operand& b, const Shape& a_sizes, const Shape& b_sizes,
                  int64_t dim) {
  if (a.dim() != b.dim()) return false;
  int64_t token_dim = -1;
  if (a.batch() != nullptr) {
    if (a.batch()->ragged_dim() != b.batch()->ragged_dim()) return false;
    if (dim != 0 && a.batch()->size(0) != b.batch()->size(0)) return false;
    token_dim = a.batch()->ragged_dim() - 1;
    --dim;
  }
  for (int64_t i = 0; i < std::ssize(a_sizes); ++i) {
    if (i != dim && i != token_dim && a_sizes[i] != b_sizes[i]) return false;
  }
  return true;
}

template <class AnyTensor>
AnyTensor stack_parts(std::vector<AnyTensor> parts, int64_t dim) {
  if (parts.empty()) fail("stack", "an empty list has no dtype or shape");
  const Checks checks("stack");
  dim = wrap_dim("stack", parts[0], dim, 1);
  if (std::same_as<AnyTensor, JaggedTensor> && dim == 0) {
    fail("stack", "a dimension in front of {} makes a NestedTensor; use nested_tensor", parts[0]);
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    if (parts[i].sizes() != parts[0].sizes()) {
      fail("stack", "part {} is {} but part 0 is {}; for different lengths, use from_sequences", i,
           parts[i], parts[0]);
    }
  }
  for (AnyTensor& part : parts) part = unsqueeze(part, dim);
  return cat(parts, dim);
}

}  // namespace

constexpr Op kCat = {
    .name = kCatName,
    .inputs = {in::array("parts").repeated()},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = cat_type,
    .launch = launch_cat,
    .gradient = cat_gradient,
    .vmap = vmap_cat,
};

DType check_parts(std::span<const Value> parts, int64_t dim) {
  const Operand first(parts[0]);
  DType dtype = first.dtype();
  for (size_t i = 1; i < parts.size(); ++i) {
    const Operand part(parts[i]);
    if (!fit_together(first, part, values_of(parts[0]).sizes(), values_of(parts[i]).sizes(), dim)) {
      fail(kCatName, "part {} is {} but part 0 is {}; only dimension {} may differ", i, part, first,
           dim);
    }
    dtype = promote_types(dtype, part.dtype());
  }
  return dtype;
}

Tensor cat(const std::vector<Tensor>& parts, Dim dim) {
  dim = wrap_cat_dim(parts, dim);
  return apply<Tensor>(kCat, Values(parts.begin(), parts.end()), {{"dim", int64_t{dim}}});
}

JaggedTensor cat(const std::vector<JaggedTensor>& parts, Dim dim) {
  dim = wrap_cat_dim(parts, dim);
  Values inputs(parts.begin(), parts.end());
  if (dim == 0) return cat_batches(std::move(inputs));
  if (dim == parts[0].ragged_dim()) return cat_sequences(std::move(inputs));
  return apply<JaggedTensor>(kCat, inputs, {{"dim", int64_t{dim}}});
}

Tensor stack(const std::vector<Tensor>& parts, Dim dim) { return stack_parts(parts, dim); }

JaggedTensor stack(const std::vector<JaggedTensor>& parts, Dim dim) {
  return stack_parts(parts, dim);
}

}  // namespace jagged
