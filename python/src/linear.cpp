#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

LinearOptions linear_options(const std::optional<std::string>& activation) {
  if (!activation) return {};
  return {choose<Activation>("activation", *activation,
                             {{"none", Activation::none},
                              {"relu", Activation::relu},
                              {"gelu", Activation::gelu},
                              {"gelu_tanh", Activation::gelu_tanh},
                              {"silu", Activation::silu}})};
}

template <class Ids>
void def_packed_embedding(nb::module_& m) {
  m.def(
      "embedding",
      [](const Ids& ids, const PackedWeight& table) { return embedding(unwrapped(ids), table); },
      "ids"_a, "table"_a, WithoutGil(),
      "The table's row for each id. An int8 table gives float32.");
}

template <class Weight>
void def_linear(nb::module_& m) {
  def_for_all<const Weight&, const std::optional<TensorLike>&, const std::optional<std::string>&>(
      m, "linear",
      [](const auto& x, const Weight& weight, const std::optional<TensorLike>& bias,
         const std::optional<std::string>& activation) {
        return linear(x, unwrapped(weight), optional_tensor(bias), linear_options(activation));
      },
      "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "activation"_a = nb::none(),
      "activation(x @ weight.T + bias), for 'relu', 'gelu', 'gelu_tanh' or 'silu'.");
}

template <class Left, class Product>
void def_matmul(nb::module_& m, Product product, const char* description) {
  m.def("matmul", product, "a"_a, "b"_a, WithoutGil(), description);
  class_of<Left>().def("__matmul__", product, nb::is_operator(), WithoutGil());
}

// PyTorch takes these as tuples of one too.
using OneInteger = std::variant<Integer, std::tuple<Integer>>;
using PaddingLike =
    std::variant<Integer, std::tuple<Integer>, std::pair<Integer, Integer>, std::string>;

int64_t only_integer(const OneInteger& given) {
  return given.index() == 0 ? std::get<0>(given) : std::get<0>(std::get<1>(given));
}

ConvPadding conv_padding(const PaddingLike& given, const Tensor& weight,
                         const Conv1dOptions& options) {
  if (const auto* both = std::get_if<0>(&given)) return {*both};
  if (const auto* both = std::get_if<1>(&given)) return {std::get<0>(*both)};
  if (const auto* sides = std::get_if<2>(&given)) return {sides->first, sides->second};
  if (!choose<bool>("padding", std::get<3>(given), {{"valid", false}, {"same", true}})) return {};
  if (options.stride != 1) throw InvalidArgument("conv1d: padding = 'same' needs a stride of 1");
  const int64_t total = ((weight.size(-1) - 1) * options.dilation).value();
  return {total / 2, total - total / 2};
}

void bind_convolution(nb::module_& m) {
  def_for_both<const TensorLike&, const std::optional<TensorLike>&, const OneInteger&,
               const PaddingLike&, const OneInteger&, Integer>(
      m, "conv1d",
      [](const auto& x, const TensorLike& weight, const std::optional<TensorLike>& bias,
         const OneInteger& stride, const PaddingLike& padding, const OneInteger& dilation,
         Integer groups) {
        Conv1dOptions options{
            .stride = only_integer(stride), .dilation = only_integer(dilation), .groups = groups};
        options.padding = conv_padding(padding, *weight, options);
        return conv1d(x, *weight, optional_tensor(bias), options);
      },
      "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "Along each sequence of [B, C, j], [B, j, C] or [B, C, L]. padding may be (left, right).");
}

}  // namespace

void bind_linear(nb::module_& module) {
  nb::class_<PackedWeight>(module, "PackedWeight",
                           "A weight laid out for linear, by pack_weight or quantize_weight.")
      .def_prop_ro("dtype", &PackedWeight::dtype)
      .def_prop_ro("device", [](const PackedWeight& weight) { return printed(weight.device()); })
      .def_prop_ro("shape", [](const PackedWeight& weight) {
        const Shape sizes = weight.sizes();
        return std::pair(sizes[0].value(), sizes[1].value());
      });
  module.def(
      "pack_weight", [](const TensorLike& weight) { return pack_weight(*weight); }, "weight"_a,
      WithoutGil(), "Lays out a weight [N, K] as linear reads it.");
  module.def(
      "quantize_weight", [](const TensorLike& weight) { return quantize_weight(*weight); },
      "weight"_a, WithoutGil(),
      "The same in int8. linear then quantizes each token by its own values.");
  def_packed_embedding<JaggedTensor>(module);
  def_packed_embedding<NestedTensor>(module);
  def_packed_embedding<TensorLike>(module);
  def_linear<PackedWeight>(module);
  def_linear<TensorLike>(module);

  def_matmul<JaggedTensor>(
      module, [](const JaggedTensor& a, const JaggedTensor& b) { return matmul(a, b); },
      "[B, K, j] x [B, j, N] to [B, K, N]; also with heads.");
  def_matmul<JaggedTensor>(
      module, [](const JaggedTensor& a, const TensorLike& b) { return matmul(a, *b); },
      "[B, j, ..., K] x [K, N] or [K], or [B, j, K] x [B, K, N]; also with heads.");
  def_matmul<NestedTensor>(
      module, [](const NestedTensor& a, const JaggedTensor& b) { return matmul(a, b); },
      "Scores [B, j_q, j_k, H] x values [B, j_k, H, D] to [B, j_q, H, D]; also without H.");
  def_matmul<NestedTensor>(
      module, [](const NestedTensor& a, const TensorLike& b) { return matmul(a, *b); },
      "[B, j0, j1, ..., K] x [K, N] or [K].");
  def_matmul<Tensor>(
      module, [](const TensorLike& a, const TensorLike& b) { return matmul(*a, *b); },
      "The matrix product, with batch dimensions broadcast as in NumPy.");
  def_matmul<Tensor>(
      module, [](const TensorLike& a, const JaggedTensor& b) { return matmul(*a, b); },
      "[K], [M, K] or [B, M, K] x [B, K, j]; also with heads.");
  class_of<JaggedTensor>().def(
      "__rmatmul__", [](const JaggedTensor& b, const TensorLike& a) { return matmul(*a, b); },
      nb::is_operator(), WithoutGil());
  bind_convolution(module);
}

}  // namespace jagged::python
