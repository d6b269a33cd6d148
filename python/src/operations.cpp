// The operations that fill memory: factories, copies and padding.

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

void bind_factories(nb::module_& m) {
  m.def(
      "empty",
      [](const Shape& sizes, DType dtype, const OptionalDevice& device) {
        return empty(sizes, dtype, or_current(device));
      },
      "sizes"_a, "dtype"_a = DType::float32, "device"_a = nb::none(), WithoutGil(),
      "A tensor whose elements are not set.");
  m.def(
      "zeros",
      [](const Shape& sizes, DType dtype, const OptionalDevice& device) {
        return zeros(sizes, dtype, or_current(device));
      },
      "sizes"_a, "dtype"_a = DType::float32, "device"_a = nb::none(), WithoutGil(),
      "A tensor of zeros.");
  m.def(
      "ones",
      [](const Shape& sizes, DType dtype, const OptionalDevice& device) {
        return ones(sizes, dtype, or_current(device));
      },
      "sizes"_a, "dtype"_a = DType::float32, "device"_a = nb::none(), WithoutGil(),
      "A tensor of ones.");
  m.def(
      "full",
      [](const Shape& sizes, const ScalarLike& value, DType dtype, const OptionalDevice& device) {
        return full(sizes, *value, dtype, or_current(device));
      },
      "sizes"_a, "value"_a, "dtype"_a = DType::float32, "device"_a = nb::none(), WithoutGil(),
      "A tensor of one value.");
  m.def(
      "_integers", [](const IndicesLike& list) { return *list; }, "list"_a, WithoutGil());
  m.def(
      "from_sequences",
      [](const std::vector<TensorLike>& arrays) { return from_sequences(unwrapped(arrays)); },
      "sequences"_a, WithoutGil(), "Copies arrays [length, ...] into one batch.");
}

void bind_likes(nb::module_& m) {
  using Like = std::optional<DType>;
  def_for_all<Like>(
      m, "empty_like", [](const auto& x, Like dtype) { return empty_like(x, dtype); },
      "dtype"_a = nb::none(), "A tensor of x's shape whose elements are not set.");
  def_for_all<Like>(
      m, "zeros_like", [](const auto& x, Like dtype) { return zeros_like(x, dtype); },
      "dtype"_a = nb::none(), "Zeros in x's shape.");
  def_for_all<Like>(
      m, "ones_like", [](const auto& x, Like dtype) { return ones_like(x, dtype); },
      "dtype"_a = nb::none(), "Ones in x's shape.");
  def_for_all<const ScalarLike&, Like>(
      m, "full_like",
      [](const auto& x, const ScalarLike& value, Like dtype) {
        return full_like(x, *value, dtype);
      },
      "value"_a, "dtype"_a = nb::none(), "One value in x's shape.");
}

void bind_copies(nb::module_& m) {
  def_for_all<>(
      m, "clone", [](const auto& x) { return clone(x); }, "A row-major copy without holes.");
  def_for_all<>(
      m, "contiguous", [](const auto& x) { return contiguous(x); },
      "Like clone, but shares memory that is already in order.");
  def_for_all<DType>(
      m, "to", [](const auto& x, DType dtype) { return to(x, dtype); }, "dtype"_a,
      "Converts to another dtype.");
  def_for_all<const DeviceLike&, std::optional<DType>>(
      m, "to",
      [](const auto& x, const DeviceLike& device, std::optional<DType> dtype) {
        return to(to(x, *device), dtype.value_or(x.dtype()));
      },
      "device"_a, "dtype"_a = nb::none(), "Copies to another device.");
  m.def("copy_", nb::overload_cast<const JaggedTensor&, const JaggedTensor&>(&copy_),
        "destination"_a, "source"_a, WithoutGil(),
        "Writes source into destination, converting and broadcasting.");
  m.def(
      "copy_",
      [](const TensorLike& destination, const TensorLike& source) { copy_(*destination, *source); },
      "destination"_a, "source"_a, WithoutGil());
}

void bind_padding(nb::module_& m) {
  m.def(
      "to_padded",
      [](const JaggedTensor& x, const ScalarLike& pad_value, const OptionalSize& length,
         const std::string& side, bool truncate) {
        return to_padded(x, {*pad_value, length, side_named(side), truncate});
      },
      "x"_a, nb::kw_only(), "pad_value"_a = 0, "length"_a = nb::none(), "side"_a = "right",
      "truncate"_a = false, WithoutGil(), "Copies [B, j, ...] to [B, length, ...].");
  m.def(
      "padding_mask",
      [](const Ragged& ragged, const OptionalSize& length, const std::string& side, bool truncate) {
        return padding_mask(ragged, {length, side_named(side), truncate});
      },
      "ragged"_a, nb::kw_only(), "length"_a = nb::none(), "side"_a = "right", "truncate"_a = false,
      WithoutGil(), "bool[B, length]: true where to_padded puts a token.");
  m.def(
      "from_padded",
      [](const TensorLike& padded, const Ragged& ragged, const std::string& side) {
        return from_padded(*padded, ragged, {side_named(side)});
      },
      "padded"_a, "ragged"_a, nb::kw_only(), "side"_a = "right", WithoutGil(),
      "Copies the tokens of [B, L, ...] into a packed batch.");
  m.def(
      "from_padded",
      [](const TensorLike& padded, const IndicesLike& lengths, const std::string& side) {
        return from_padded(*padded, *lengths, {side_named(side)});
      },
      "padded"_a, "lengths"_a, nb::kw_only(), "side"_a = "right", WithoutGil());
  m.def(
      "from_padded_mask",
      [](const TensorLike& padded, const TensorLike& mask) {
        return from_padded_mask(*padded, *mask);
      },
      "padded"_a, "mask"_a, WithoutGil(),
      "Like from_padded, for a mask [B, L] that is 1 on tokens.");
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_factories(module);
  bind_likes(module);
  bind_copies(module);
  bind_padding(module);
}

}  // namespace jagged::python
