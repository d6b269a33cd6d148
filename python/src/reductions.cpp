#include <algorithm>
#include <numeric>

#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using OptionalTensor = std::optional<TensorLike>;
using ReducedDims = std::optional<DimsLike>;

std::vector<int64_t> all_dims(int64_t rank) {
  std::vector<int64_t> dims(std::max<int64_t>(rank, 1));
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

// As the C++ overloads take them: at least one is the batch's or the ragged one.
SequenceDims sequence_dims(std::vector<int64_t> dims) {
  SequenceDims all(kBatchDim);
  all.others = std::move(dims);
  return all;
}

// `reduce` stands for all the overloads of one reduction, and the dimensions pick among them.
template <class Reduce, class Options>
Tensor reduce_dims(Reduce reduce, const Tensor& x, std::vector<int64_t> dims,
                   const Options& options) {
  return reduce(x, DimList(std::move(dims)), options);
}

template <class Reduce, class Options>
std::variant<Tensor, JaggedTensor> reduce_dims(Reduce reduce, const JaggedTensor& x,
                                               std::vector<int64_t> dims, const Options& options) {
  if (std::ranges::none_of(dims, [&](int64_t dim) { return is_batch_or_ragged(x, dim); })) {
    return reduce(x, DimList(std::move(dims)), options);
  }
  return reduce(x, sequence_dims(std::move(dims)), options);
}

template <class Reduce, class Options>
std::variant<Tensor, AnyDepth> reduce_dims(Reduce reduce, const NestedTensor& x,
                                           std::vector<int64_t> dims, const Options& options) {
  for (int64_t& dim : dims) dim += dim < 0 && dim >= -x.dim() ? x.dim() : 0;
  std::ranges::sort(dims);
  const std::vector<int64_t> levels = all_dims(x.depth() + 1);
  if (std::ssize(dims) <= x.depth() || !std::equal(levels.begin(), levels.end(), dims.begin())) {
    return by_depth(reduce(x, DimList(std::move(dims)), options));
  }
  dims.erase(dims.begin(), dims.begin() + x.depth() - 1);
  for (int64_t& dim : dims) dim -= x.depth() - 1;
  Tensor result = reduce(x.innermost(), sequence_dims(std::move(dims)), options);
  for (int64_t i = 1; options.keepdim && i < x.depth(); ++i) result = unsqueeze(result, 0);
  return result;
}

template <class Reduce>
void def_reduction(nb::module_& m, const char* name, Reduce reduce, const char* doc) {
  def_for_all<const ReducedDims&, bool>(
      m, name,
      [=](const auto& x, const ReducedDims& dims,
          bool keepdim) -> decltype(reduce_dims(reduce, x, {}, ReduceOptions{})) {
        if (dims) return reduce_dims(reduce, x, listed(*dims), ReduceOptions{keepdim});
        return keepdim ? view(reduce(x), Shape(x.dim(), 1)) : reduce(x);
      },
      "dim"_a = nb::none(), "keepdim"_a = false, doc);
}

template <class Reduce>
void def_variance(nb::module_& m, const char* name, Reduce reduce, const char* doc) {
  def_for_all<const ReducedDims&, const std::optional<Real>&, std::optional<bool>, bool>(
      m, name,
      [=](const auto& x, const ReducedDims& dims, const std::optional<Real>& correction,
          std::optional<bool> unbiased, bool keepdim) {
        if (correction && unbiased)
          throw InvalidArgument(std::string(name) + ": give correction or unbiased, not both");
        const VarianceOptions options{
            optional_real(correction).value_or(unbiased.value_or(true) ? 1 : 0), keepdim};
        return reduce_dims(reduce, x, dims ? listed(*dims) : all_dims(x.dim()), options);
      },
      "dim"_a = nb::none(), nb::kw_only(), "correction"_a = nb::none(), "unbiased"_a = nb::none(),
      "keepdim"_a = false, doc);
}

template <class Find>
void def_index_reduction(nb::module_& m, const char* name, Find find, const char* doc) {
  const auto along = [=]<class T>(const T& x, Dim dim, const ReduceOptions& options) {
    if constexpr (std::same_as<T, JaggedTensor>) {
      using Either = std::variant<Tensor, JaggedTensor>;
      const bool is_ragged = dim == x.ragged_dim() || dim == x.ragged_dim() - x.dim();
      return is_ragged ? Either(find(x, kRaggedDim, options)) : Either(find(x, dim, options));
    } else if constexpr (std::same_as<T, NestedTensor>) {
      return std::variant<Tensor, AnyDepth>(by_depth(find(x, dim, options)));
    } else {
      return find(x, dim, options);
    }
  };
  def_for_all<std::optional<Dim>, bool>(
      m, name,
      [=](const auto& x, std::optional<Dim> dim, bool keepdim) -> decltype(along(x, 0, {})) {
        if (dim) return along(x, *dim, {keepdim});
        return keepdim ? view(find(x), Shape(x.dim(), 1)) : find(x);
      },
      "dim"_a = nb::none(), "keepdim"_a = false, doc);
}

void bind_normalization(nb::module_& m) {
  def_for_all<const OptionalTensor&, const OptionalTensor&, const Real&>(
      m, "layer_norm",
      [](const auto& x, const OptionalTensor& weight, const OptionalTensor& bias, const Real& eps) {
        return layer_norm(x, optional_tensor(weight), optional_tensor(bias), {*eps});
      },
      "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "eps"_a = NormOptions().eps,
      "(x - mean) / sqrt(variance + eps) * weight + bias, over the last dimension.");
  def_for_all<const OptionalTensor&, const Real&>(
      m, "rms_norm",
      [](const auto& x, const OptionalTensor& weight, const Real& eps) {
        return rms_norm(x, optional_tensor(weight), {*eps});
      },
      "weight"_a = nb::none(), nb::kw_only(), "eps"_a = NormOptions().eps,
      "x / sqrt(mean(x * x) + eps) * weight, over the last dimension.");
  def_for_all<Dim, const Real&>(
      m, "normalize",
      [](const auto& x, Dim dim, const Real& eps) {
        return normalize(x, {dim, *eps});
      },
      nb::kw_only(), "dim"_a = int64_t{NormalizeOptions().dim}, "eps"_a = NormalizeOptions().eps,
      "x divided by its L2 norm, or by eps if that is larger.");
  const auto def_softmax = [&](const char* name, auto function, const char* doc) {
    def_for_all<Dim, std::optional<DType>>(
        m, name,
        [=](const auto& x, Dim dim, std::optional<DType> dtype) {
          return function(dtype ? to(x, *dtype) : x, dim);
        },
        "dim"_a, "dtype"_a = nb::none(), doc);
  };
  def_softmax(
      "softmax", [](const auto&... a) { return softmax(a...); },
      "exp(x) / sum(exp(x)), along a feature dimension or the ragged one.");
  def_softmax(
      "log_softmax", [](const auto&... a) { return log_softmax(a...); },
      "The logarithm of softmax, without its underflow.");
}

}  // namespace

void bind_reductions(nb::module_& m) {
  m.attr("TopK") = nb::module_::import_("collections")
                       .attr("namedtuple")("TopK", "values indices", "module"_a = "jagged._core");
  bind_normalization(m);
  def_reduction(
      m, "sum", [](const auto&... a) { return sum(a...); },
      "The sum along dim, or of all elements. Along the ragged dimension it is dense.");
  def_reduction(
      m, "mean", [](const auto&... a) { return mean(a...); }, "The mean; NaN of nothing.");
  def_reduction(
      m, "max", [](const auto&... a) { return max(a...); },
      "The maximum, without its index; -inf of nothing.");
  def_reduction(
      m, "min", [](const auto&... a) { return min(a...); },
      "The minimum, without its index; inf of nothing.");
  def_reduction(
      m, "prod", [](const auto&... a) { return jagged::prod(a...); }, "The product; 1 of nothing.");
  def_reduction(
      m, "any", [](const auto&... a) { return jagged::any(a...); },
      "Whether any element is not 0.");
  def_reduction(
      m, "all", [](const auto&... a) { return jagged::all(a...); }, "Whether no element is 0.");
  def_reduction(
      m, "logsumexp", [](const auto&... a) { return jagged::logsumexp(a...); },
      "log(sum(exp(x))), without its overflow.");
  def_variance(
      m, "var", [](const auto&... a) { return jagged::var(a...); },
      "The sum of the n squared deviations, over n - correction, which is 1 by default.");
  def_variance(
      m, "std", [](const auto&... a) { return jagged::std(a...); }, "The square root of var.");
  def_index_reduction(
      m, "argmax", [](const auto&... a) { return argmax(a...); },
      "The index of the first maximum; -1 of nothing.");
  def_index_reduction(
      m, "argmin", [](const auto&... a) { return argmin(a...); },
      "The index of the first minimum; -1 of nothing.");
  def_for_all<Dim>(
      m, "cumsum", [](const auto&... a) { return cumsum(a...); }, "dim"_a,
      "Running sums along a feature dimension or the ragged one.");
  def_for_both<const SymInt&, Dim, bool, bool>(
      m, "topk",
      [](const auto& x, const SymInt& k, Dim dim, bool largest, bool /*sorted*/) {
        return topk(x, k, dim, {largest});
      },
      "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true,
      "The k largest, always in order, and their indices. A shorter sequence gives all that it "
      "has.");
  def_for_both<Dim, bool, bool>(
      m, "sort",
      [](const auto& x, Dim dim, bool descending, bool /*stable*/) {
        return sort(x, dim, {descending});
      },
      "dim"_a = -1, "descending"_a = false, nb::kw_only(), "stable"_a = true,
      "All elements in order, and their indices. It is always stable.");
  def_for_both<Dim, bool, bool>(
      m, "argsort",
      [](const auto& x, Dim dim, bool descending, bool /*stable*/) {
        return argsort(x, dim, {descending});
      },
      "dim"_a = -1, "descending"_a = false, nb::kw_only(), "stable"_a = true, "sort(x).indices.");
}

}  // namespace jagged::python
