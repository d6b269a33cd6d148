#include <algorithm>
#include <numeric>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/factories.h"
#include "jagged/normalization.h"
#include "jagged/reductions.h"
#include "jagged/views.h"
#include "src/io/onnx/operator.h"

namespace jagged::onnx {
namespace {

// Over the axes, which stay with size 1.
using Reducer = Tensor (*)(const Tensor&, const Dims& axes);

// One at a time, which moves no element.
template <Tensor (*kReduce)(const Tensor&, const DimList&, const ReduceOptions&)>
Tensor over(const Tensor& x, const Dims& axes) {
  Tensor result = x;
  for (const int64_t axis : axes) result = kReduce(result, axis, {.keepdim = true});
  return result;
}

constexpr Reducer kSumOver = over<sum>;

Tensor mean_over(const Tensor& x, const Dims& axes) {
  if (is_floating_point(x.dtype())) return over<mean>(x, axes);
  SymInt count = 1;
  for (const int64_t axis : axes) count = count * x.size(axis);
  return div(kSumOver(x, axes), sym_max(count, 1), {RoundingMode::trunc});
}

Tensor sum_of_squares(const Tensor& x, const Dims& axes) { return kSumOver(x * x, axes); }
Tensor l1_norm(const Tensor& x, const Dims& axes) { return kSumOver(abs(x), axes); }

// These sums may overflow 16 bits where their results do not.
Tensor l2_norm(const Tensor& x, const Dims& axes) {
  return sqrt(sum_of_squares(to(x, DType::float32), axes));
}
Tensor log_of_sum(const Tensor& x, const Dims& axes) {
  return log(kSumOver(to(x, DType::float32), axes));
}

Tensor without_axes(const NodeCall& call, const Tensor& x, Dims axes) {
  if (call.integer("keepdims", 1) != 0) return x;
  Shape sizes = x.sizes();
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) sizes.erase(sizes.begin() + axis);
  return view(x, sizes);
}

template <Reducer kReducer>
Data reduction(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  Dims axes = call.axes(call.integers(1, "axes").value_or(Dims()), x.dim());
  if (axes.empty() && call.integer("noop_with_empty_axes") == 0) {
    axes.resize(x.dim());
    std::iota(axes.rbegin(), axes.rend(), 0);
  }
  return {without_axes(call, to(kReducer(computable(x), axes), x.dtype()), axes)};
}

Data product_reduction(const NodeCall& call) {
  const Datum& x = call.datum(0);
  if (!x.holds_sizes() || x.dim() != 1 || call.integer("noop_with_empty_axes") != 0) {
    return reduction<over<prod>>(call);
  }
  return {Datum::of_sizes({product(call.entries(0))},
                          Shape(call.integer("keepdims", 1) != 0 ? 1 : 0, 1), x.dtype())};
}

template <Tensor (*kFind)(const Tensor&, Dim, const ReduceOptions&)>
Data index_of_extreme(const NodeCall& call) {
  const Tensor x = computable(call.tensor(0));
  const int64_t axis = call.axis(call.integer("axis"), x.dim());
  const Tensor index = call.integer("select_last_index") == 0
                           ? kFind(x, axis, {.keepdim = true})
                           : x.size(axis) - 1 - kFind(flip(x, axis), axis, {.keepdim = true});
  return {without_axes(call, index, {axis})};
}

Data cumulative_sum(const NodeCall& call) {
  Tensor x = call.tensor(0);
  const DType dtype = x.dtype();
  const int64_t axis = call.axis(call.entry(1).value(), x.dim());
  const bool is_reversed = call.integer("reverse") != 0;
  if (is_reversed) x = flip(x, axis);
  if (call.integer("exclusive") != 0) {
    const Tensor zero = zeros(with_size(x.sizes(), axis, 1), dtype, x.device());
    x = slice(cat({zero, x}, axis), axis, 0, x.size(axis));
  }
  x = to(cumsum(computable(x), axis), dtype);
  return {is_reversed ? flip(x, axis) : x};
}

Data top_k(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const auto [values, indices] =
      topk(computable(x), call.entry(1), call.axis(call.integer("axis", -1), x.dim()),
           {.largest = call.integer("largest", 1) != 0});
  return {to(values, x.dtype()), indices};
}

// Before opset 13, it is over all axes from the given one on.
template <Tensor (*kRescale)(const Tensor&, Dim)>
Data softmax_operator(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const bool is_old = call.step.opset < 13;
  const int64_t axis = call.axis(call.integer("axis", is_old ? 1 : -1), x.dim());
  if (!is_old || axis + 1 == x.dim()) return {kRescale(x, axis)};
  return {reshape(kRescale(flatten(x, axis), axis), x.sizes())};
}

Data lp_normalization(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) call.refuse("p must be 1 or 2");
  const Tensor norm =
      (p == 1 ? l1_norm : l2_norm)(x, {call.axis(call.integer("axis", -1), x.dim())});
  return {to(x / where(norm == 0, 1, norm), x.dtype())};
}

constexpr std::string_view kOfReduction = "axes keepdims noop_with_empty_axes";

constexpr Operator kReductionOperators[] = {
    {"ReduceSum", reduction<kSumOver>, kOfReduction},
    {"ReduceMean", reduction<mean_over>, kOfReduction},
    {"ReduceMax", reduction<over<max>>, kOfReduction},
    {"ReduceMin", reduction<over<min>>, kOfReduction},
    {"ReduceProd", product_reduction, kOfReduction},
    {"ReduceSumSquare", reduction<sum_of_squares>, kOfReduction},
    {"ReduceL1", reduction<l1_norm>, kOfReduction},
    {"ReduceL2", reduction<l2_norm>, kOfReduction},
    {"ReduceLogSum", reduction<log_of_sum>, kOfReduction},
    {"ReduceLogSumExp", reduction<over<logsumexp>>, kOfReduction},
    {"ArgMax", index_of_extreme<argmax>, "axis keepdims select_last_index"},
    {"ArgMin", index_of_extreme<argmin>, "axis keepdims select_last_index"},
    {"CumSum", cumulative_sum, "exclusive reverse"},
    {"TopK", top_k, "axis largest sorted"},
    {"Softmax", softmax_operator<softmax>, "axis"},
    {"LogSoftmax", softmax_operator<log_softmax>, "axis"},
    {"LpNormalization", lp_normalization, "axis p"},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kReductionOperators; }

}  // namespace jagged::onnx
