// The reductions that are composed of others.

#include <cmath>
#include <limits>

#include "jagged/normalization.h"
#include "jagged/reductions.h"
#include "src/ops/operand.h"
#include "src/ops/reductions/reduce_over.h"

namespace jagged {
namespace {

Array max_along(const Array& x, int64_t dim) {
  return kept_along(x, dim, [](const auto&... arguments) { return max(arguments...); });
}
Array min_along(const Array& x, int64_t dim) {
  return kept_along(x, dim, [](const auto&... arguments) { return min(arguments...); });
}
Array mean_along(const Array& x, int64_t dim) {
  return kept_along(x, dim, [](const auto&... arguments) { return mean(arguments...); });
}

Reducer any_reducer(const Array& /*x*/, const ReduceOptions& /*options*/) {
  return [](const Array& x, int64_t dim) { return max_along(to(x, DType::boolean), dim); };
}

Reducer all_reducer(const Array& /*x*/, const ReduceOptions& /*options*/) {
  return [](const Array& x, int64_t dim) { return min_along(to(x, DType::boolean), dim); };
}

Reducer logsumexp_reducer(const Array& whole, const ReduceOptions& /*options*/) {
  check_computable("logsumexp", whole, DType::float32);
  return [](const Array& x, int64_t dim) {
    const Array wide = widened(x);
    const Array largest = max_along(stop_gradient(wide), dim);
    const Array shift = where(isfinite(largest), largest, 0);
    const Array result = log(sum_along(exp(wide - shift), dim)) + shift;
    return is_floating_point(x.dtype()) ? to(result, x.dtype()) : result;
  };
}

void check_variance(std::string_view operation, const Array& x, const VarianceOptions& options) {
  const Value input = x.value();
  check_floating(operation, "the input", Operand(input));
  if (!std::isfinite(options.correction)) {
    fail(operation, "correction must be finite, not {}", options.correction);
  }
}

Array deviations(const Array& x, int64_t dim) {
  const Array wide = widened(x);
  return wide - mean_along(wide, dim);
}

Array degrees_of_freedom(const Array& x, int64_t dim, double correction) {
  return maximum(count_along(x, dim) - correction, 0);
}

Reducer var_reducer(const Array& whole, const VarianceOptions& options) {
  check_variance("var", whole, options);
  return [options](const Array& x, int64_t dim) {
    const Array d = deviations(x, dim);
    const Array factor =
        Array(count_along(x, dim)) / degrees_of_freedom(x, dim, options.correction);
    return to(mean_along(d * d, dim) * factor, x.dtype());
  };
}

// A vector's length is its product with its direction, whose terms stay in range where squares
// would not. The direction is also the length's gradient.
Reducer std_reducer(const Array& whole, const VarianceOptions& options) {
  check_variance("std", whole, options);
  return [options](const Array& x, int64_t dim) {
    const Array d = deviations(x, dim);
    const Array direction = stop_gradient(d).visit([&](const auto& own) {
      return normalize(own, {.dim = dim, .eps = std::numeric_limits<float>::min()});
    });
    const Array length = sum_along(d * direction, dim);
    return to(length / sqrt(degrees_of_freedom(x, dim, options.correction)), x.dtype());
  };
}

}  // namespace

#define JAGGED_DEFINE_STATISTIC(name, Options)                                               \
  Tensor name(const Tensor& x) { return reduce_all(#name, x, name##_reducer(x, {})); }       \
  Tensor name(const JaggedTensor& x) { return reduce_all(#name, x, name##_reducer(x, {})); } \
  static Array name##_over(const Array& x, const Dims& dims, const Options& options) {       \
    return reduce_over(#name, x, dims, options.keepdim, name##_reducer(x, options));         \
  }                                                                                          \
  JAGGED_DEFINE_REDUCTION_OVER(name, Options, name##_over)

JAGGED_DEFINE_STATISTIC(any, ReduceOptions)
JAGGED_DEFINE_STATISTIC(all, ReduceOptions)
JAGGED_DEFINE_STATISTIC(logsumexp, ReduceOptions)
JAGGED_DEFINE_STATISTIC(var, VarianceOptions)
JAGGED_DEFINE_STATISTIC(std, VarianceOptions)

}  // namespace jagged
