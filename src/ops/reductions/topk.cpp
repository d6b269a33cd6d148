#include "jagged/reductions.h"
#include "jagged/views.h"
#include "kernels/interface/reductions/reductions.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

// Along the ragged dimension, kFirstK is each sequence's first k tokens: the results' shape.
enum : uint8_t { kRanked, kCount, kFirstK };

Types topk_types(const Call& call) {
  const Operand x(call.inputs[kRanked]);
  const SymInt& k = call.size(kCount);
  check_computable(call.name, x, DType::int32);
  if (k < 0) fail(call.name, "k = {} is negative", k);
  if (call.has(kFirstK)) {
    const JaggedType values = packed_type(call.jagged(kFirstK), x.dtype());
    return {values, JaggedType{{DType::int64, values.values.sizes}, values.ragged}};
  }
  const int64_t dim = x.feature_dim(call.name, call.attribute<int64_t>("dim"));
  Shape sizes = x.value_sizes();
  if (k > sizes[dim]) {
    fail(call.name, "k = {} is more than the {} elements along that dimension of {}", k, sizes[dim],
         x);
  }
  sizes[dim] = k;
  Types types = {x.result(x.dtype(), sizes)};
  types.push_back(types[0]);
  auto* batch = std::get_if<JaggedType>(&types[1]);
  (batch != nullptr ? batch->values : std::get<TensorType>(types[1])).dtype = DType::int64;
  return types;
}

void launch_topk(const Call& call, const Values& results, Context::Impl& context) {
  const SegmentedInput input(Operand(call.inputs[kRanked]), call.attribute<int64_t>("dim"));
  context.launch(kernels::TopKArgs{
      .x = input.segments(),
      .k = std::min(call.size(kCount).value(), input.segments().length),
      .largest = call.attribute<bool>("largest"),
      .values = data_of(results[0]),
      .indices = values_of(results[1]).mutable_data<int64_t>(),
      .packed_offsets = call.has(kFirstK)
                            ? lengths_of(std::get<JaggedTensor>(results[0])).packed_offsets
                            : nullptr});
}

void topk_gradient(Backward& backward) {
  const Call& call = backward.call;
  backward.give(kRanked, scattered_elements(call.inputs[kRanked], call.attribute<int64_t>("dim"),
                                            backward.result(1), backward.cotangent()));
}

template <class AnyTensor>
TopK<AnyTensor> select_top(const AnyTensor& x, const SymInt& k, int64_t dim, const Value& first_k,
                           const TopKOptions& options) {
  const Value inputs[] = {x, k, first_k};
  const Attribute attributes[] = {{"dim", dim}, {"largest", options.largest}};
  const Values results = jagged::apply(kTopK, inputs, attributes);
  return {std::get<AnyTensor>(results[0]), std::get<AnyTensor>(results[1])};
}

}  // namespace

constexpr Op kTopK = {
    .name = "topk",
    .inputs = {in::array("x"), in::size("k"), in::batch("first_k").optional()},
    .attributes = {attr<int64_t>("dim"), attr<bool>("largest")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = topk_types,
    .launch = launch_topk,
    .gradient = topk_gradient,
    .vmap = vmap_topk,
};

TopK<Tensor> topk(const Tensor& x, const SymInt& k, Dim dim, const TopKOptions& options) {
  return select_top(x, k, wrap_dim(kTopK.name, x, dim), {}, options);
}

TopK<JaggedTensor> topk(const JaggedTensor& x, const SymInt& k, Dim dim,
                        const TopKOptions& options) {
  const TokensFirst call(kTopK.name, x, dim);
  const Value first_k = call.dim() == 1 ? Value(slice(call.x(), 1, 0, k)) : Value();
  const auto [values, indices] = select_top(call.x(), k, call.dim(), first_k, options);
  return {call.restore(values), call.restore(indices)};
}

TopK<JaggedTensor> topk(const JaggedTensor& x, const SymInt& k, RaggedDim /*dim*/,
                        const TopKOptions& options) {
  return topk(x, k, x.ragged_dim(), options);
}

TopK<Tensor> sort(const Tensor& x, Dim dim, const SortOptions& options) {
  check_computable("sort", x, DType::int32);
  return topk(x, x.size(wrap_dim("sort", x, dim)), dim, {.largest = options.descending});
}

TopK<JaggedTensor> sort(const JaggedTensor& x, Dim dim, const SortOptions& options) {
  check_computable("sort", x, DType::int32);
  const TokensFirst call("sort", x, dim);
  const TopKOptions order = {.largest = options.descending};
  if (call.dim() != 1) return topk(x, x.size(dim), dim, order);
  const auto [values, indices] = select_top(call.x(), kMaxElements, 1, call.x(), order);
  return {call.restore(values), call.restore(indices)};
}

TopK<JaggedTensor> sort(const JaggedTensor& x, RaggedDim /*dim*/, const SortOptions& options) {
  return sort(x, x.ragged_dim(), options);
}

Tensor argsort(const Tensor& x, Dim dim, const SortOptions& options) {
  return sort(x, dim, options).indices;
}

JaggedTensor argsort(const JaggedTensor& x, Dim dim, const SortOptions& options) {
  return sort(x, dim, options).indices;
}

JaggedTensor argsort(const JaggedTensor& x, RaggedDim dim, const SortOptions& options) {
  return sort(x, dim, options).indices;
}

}  // namespace jagged
