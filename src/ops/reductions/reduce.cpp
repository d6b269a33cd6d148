#include <limits>
#include <span>

#include "jagged/elementwise.h"
#include "jagged/factories.h"
#include "jagged/reductions.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "kernels/interface/reductions/reductions.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/gradient.h"
#include "src/ops/reductions/along.h"
#include "src/ops/reductions/reduce_over.h"
#include "src/ops/table.h"
#include "src/ops/views/move_dim.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

using kernels::Reduction;

// The attribute "dim" of a reduction over all elements.
constexpr int64_t kAllDims = -1;

Type reduced_type(const Call& call, Reduction reduction) {
  const Operand x(call.inputs[0]);
  if (reduction == Reduction::mean) check_floating(call.name, "the input", x);
  check_computable(call.name, x, DType::int32);
  const DType dtype = kernels::result_dtype(reduction, x.dtype());
  const auto dim = call.attribute<int64_t>("dim");
  if (dim == kAllDims) return TensorType{dtype, {}};

  const Shape kept = call.attribute<bool>("keepdim") ? Shape{1} : Shape{};
  if (x.batch() != nullptr && dim == x.batch()->ragged_dim()) {
    // The ragged dimension's position in the caller's order changes nothing in memory.
    const auto position = call.attribute<int64_t>("kept_at");
    const Shape sizes = with_size(x.batch()->values().sizes(), 0, x.batch()->size(0));
    return TensorType{dtype, splice(sizes, position, position, kept)};
  }
  const int64_t feature = x.feature_dim(call.name, dim);
  return x.result(dtype, splice(x.value_sizes(), feature, feature + 1, kept));
}

void launch_reduce(const Call& call, Reduction reduction, const Value& result,
                   Context::Impl& context) {
  const Operand x(call.inputs[0]);
  const auto dim = call.attribute<int64_t>("dim");
  const SegmentedInput input = dim == kAllDims ? SegmentedInput(x) : SegmentedInput(x, dim);
  context.launch(kernels::ReduceArgs{reduction, input.segments(), data_of(result)});
}

// A result, or its gradient, with the dimensions that let it broadcast against the input.
Array unreduced(const Call& call, const Array& y) {
  const auto dim = call.attribute<int64_t>("dim");
  if (dim == kAllDims) return y;
  const bool is_kept = call.attribute<bool>("keepdim");
  if (!Array(call.inputs[0]).is_ragged_in(dim)) return is_kept ? y : unsqueeze(y, dim);
  return unsqueeze(is_kept ? squeeze(y.dense(), call.attribute<int64_t>("kept_at")) : y.dense(), 1);
}

Array elements_reduced(const Array& x, int64_t dim) {
  if (dim == kAllDims) return Array(x.batch() != nullptr ? x.jagged().numel() : x.dense().numel());
  return x.is_ragged_in(dim) ? count_along(x, dim) : Array(x.size(dim));
}

// Elements that tie for a maximum or a minimum share its gradient.
void reduce_gradient(Backward& backward, Reduction reduction) {
  const auto dim = backward.call.attribute<int64_t>("dim");
  const Array x = backward.input(0);
  const Array g = unreduced(backward.call, backward.cotangent());
  const auto count = [&](const Array& flags) {
    if (dim != kAllDims) return sum_along(flags, dim);
    return flags.visit([](const auto& own) { return sum(own); });
  };
  if (reduction == Reduction::sum) return backward.give(0, broadcast_like(g, x));
  if (reduction == Reduction::mean) {
    // The host does not know how many tokens lengths on a GPU make.
    const bool is_counted =
        dim == kAllDims && x.batch() != nullptr && x.jagged().ragged().device().is_cuda();
    const Array one = ones({}, DType::boolean, x.device());
    const Array elements = is_counted ? count(broadcast_like(one, x)) : elements_reduced(x, dim);
    return backward.give(0, broadcast_like(to(widened(g) / elements, x.dtype()), x));
  }
  if (reduction == Reduction::prod) {
    // The product of the others, which a 0 cannot get by division.
    const Array is_zero = eq(x, 0);
    const Array factors = where(is_zero, 1, widened(x));
    const Array product = unreduced(backward.call, Array(backward.again({factors})[0]));
    return backward.give(0, where(eq(count(is_zero), is_zero), product / factors * g, 0));
  }
  // A NaN is the extreme wherever there is one.
  const Array is_extreme = eq(x, unreduced(backward.call, backward.result())) | isnan(x);
  backward.give(0, where(is_extreme, widened(g) / count(is_extreme), 0));
}

template <Reduction kReduction>
constexpr Op reduction_op(std::string_view name) {
  return {
      .name = name,
      .inputs = {in::array("x")},
      .attributes = {attr<int64_t>("dim"), attr<bool>("keepdim").optional(),
                     attr<int64_t>("kept_at").optional()},
      .effects = Effects::none,
      .independence = Independence::sequences,
      .along = "dim",
      .shape_rule = [](const Call& call) -> Types { return {reduced_type(call, kReduction)}; },
      .launch =
          [](const Call& call, const Values& results, Context::Impl& context) {
            launch_reduce(call, kReduction, results[0], context);
          },
      .gradient = [](Backward& backward) { reduce_gradient(backward, kReduction); },
      .vmap = vmap_reduction,
  };
}

Tensor reduce(const Op& op, const Tensor& x) { return apply<Tensor>(op, {x}, {{"dim", kAllDims}}); }

// Along one dimension, from 0, which is not a batch's first.
Array reduce_along(const Op& op, const Array& x, int64_t dim, bool keepdim) {
  const JaggedTensor* batch = x.batch();
  if (batch == nullptr) return apply<Tensor>(op, {x.dense()}, {{"dim", dim}, {"keepdim", keepdim}});
  if (dim == batch->ragged_dim()) {
    return apply<Tensor>(op, {with_dim_moved(*batch, dim, 1)},
                         {{"dim", int64_t{1}}, {"keepdim", keepdim}, {"kept_at", dim}});
  }
  const TokensFirst call(op.name, *batch, dim);
  return call.restore(
      apply<JaggedTensor>(op, {call.x()}, {{"dim", call.dim()}, {"keepdim", keepdim}}));
}

template <const Op& kOp>
Array reduce_dims(const Array& x, const Dims& dims, const ReduceOptions& options) {
  if (dims.size() == 1 && x.dim() > 0) {
    const int64_t dim = wrap_dim(kOp.name, x, dims[0]);
    if (dim > 0 || x.batch() == nullptr) return reduce_along(kOp, x, dim, options.keepdim);
  }
  return reduce_over(kOp.name, x, dims, options.keepdim,
                     [](const Array& y, int64_t dim) { return reduce_along(kOp, y, dim, true); });
}

// The argmax or argmin of all elements of [B, outer..., j, inner...]. The kernels count token by
// token, which is another order, so each run of `inner` elements names its own best, and the
// earliest of the runs that hold the extreme wins.
Tensor index_in_callers_order(const Op& op, const JaggedTensor& x) {
  const Shape& sizes = x.values().sizes();
  const SymInt outer = product(std::span(sizes).first(x.ragged_dim() - 1));
  const SymInt inner = product(std::span(sizes).subspan(x.ragged_dim()));
  const JaggedTensor runs =
      reshape(with_dim_moved(x, x.ragged_dim(), 1), {x.size(0), -1, outer, inner});
  const JaggedTensor best = &op == &kArgmax ? max(runs, -1) : min(runs, -1);
  const JaggedTensor is_extreme = (best == (&op == &kArgmax ? max(best) : min(best))) | isnan(best);

  const JaggedTensor positions = unsqueeze(position_ids(runs), -1);
  // Counted on the device, since a graph could not capture a move of the lengths.
  const Tensor lengths = sum(ones_like(positions), kRaggedDim, {.keepdim = true});
  const Tensor first_runs =
      (cumsum(lengths, 0) - lengths) * outer + arange(outer, DType::int64, x.device()) * lengths;
  const JaggedTensor indices =
      (first_runs + positions) * inner + reduce_along(op, runs, 3, false).jagged();

  constexpr int64_t kNone = std::numeric_limits<int64_t>::max();
  const Tensor first = min(where(is_extreme, indices, kNone));
  return where(first == kNone, -1, first);
}

Tensor reduce(const Op& op, const JaggedTensor& x) {
  if (x.ragged_dim() != 1 && (&op == &kArgmax || &op == &kArgmin)) {
    return index_in_callers_order(op, x);
  }
  return apply<Tensor>(op, {with_dim_moved(x, x.ragged_dim(), 1)}, {{"dim", kAllDims}});
}

JaggedTensor index_along_features(const Op& op, const JaggedTensor& x, int64_t dim,
                                  const ReduceOptions& options) {
  dim = feature_or_ragged_dim(op.name, x, dim);
  return reduce_along(op, x, dims_of(op.name, x, dim)[0], options.keepdim).jagged();
}

}  // namespace

constexpr Op kSum = reduction_op<Reduction::sum>("sum");
constexpr Op kMean = reduction_op<Reduction::mean>("mean");
constexpr Op kProd = reduction_op<Reduction::prod>("prod");
constexpr Op kMax = reduction_op<Reduction::max>("max");
constexpr Op kMin = reduction_op<Reduction::min>("min");
constexpr Op kArgmax = reduction_op<Reduction::argmax>("argmax");
constexpr Op kArgmin = reduction_op<Reduction::argmin>("argmin");

#define JAGGED_DEFINE_REDUCTION(name, op)                      \
  Tensor name(const Tensor& x) { return reduce(op, x); }       \
  Tensor name(const JaggedTensor& x) { return reduce(op, x); } \
  JAGGED_DEFINE_REDUCTION_OVER(name, ReduceOptions, reduce_dims<op>)

JAGGED_DEFINE_REDUCTION(sum, kSum)
JAGGED_DEFINE_REDUCTION(mean, kMean)
JAGGED_DEFINE_REDUCTION(prod, kProd)
JAGGED_DEFINE_REDUCTION(max, kMax)
JAGGED_DEFINE_REDUCTION(min, kMin)

#define JAGGED_DEFINE_INDEX_REDUCTION(name, op)                                         \
  Tensor name(const Tensor& x) { return reduce(op, x); }                                \
  Tensor name(const JaggedTensor& x) { return reduce(op, x); }                          \
  Tensor name(const Tensor& x, Dim dim, const ReduceOptions& options) {                 \
    return reduce_dims<op>(x, {dim}, options).dense();                                  \
  }                                                                                     \
  JaggedTensor name(const JaggedTensor& x, Dim dim, const ReduceOptions& options) {     \
    return index_along_features(op, x, dim, options);                                   \
  }                                                                                     \
  Tensor name(const JaggedTensor& x, RaggedDim /*dim*/, const ReduceOptions& options) { \
    return reduce_along(op, x, x.ragged_dim(), options.keepdim).dense();                \
  }

JAGGED_DEFINE_INDEX_REDUCTION(argmax, kArgmax)
JAGGED_DEFINE_INDEX_REDUCTION(argmin, kArgmin)

}  // namespace jagged
