#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

Tensor select_any(const Tensor& x, Dim dim, const SymInt& index) { return select(x, dim, index); }

AnyDepth select_any(const NestedTensor& x, Dim dim, const SymInt& index) {
  return by_depth(select(x, dim, index));
}

std::variant<Tensor, JaggedTensor> select_any(const JaggedTensor& x, Dim dim, const SymInt& index) {
  if (!is_batch_or_ragged(x, dim)) return select(x, dim, index);
  return dim == 0 || dim == -x.dim() ? x[index] : select(x, kRaggedDim, index);
}

using ForEachRow = std::variant<SymInt, IndicesLike>;

JaggedTensor narrow_as_nested(const TensorLike& padded, Dim dim, const ForEachRow& start,
                              const ForEachRow& length) {
  if (dim != 1 && dim != 1 - (*padded).dim()) {
    throw InvalidArgument("narrow: a start or a length for each row is for dimension 1, not " +
                          std::to_string(dim));
  }
  const auto each = [&](const ForEachRow& given) {
    if (const auto* list = std::get_if<IndicesLike>(&given)) return **list;
    return zeros({(*padded).size(0)}, DType::int64, Device::cpu()) + std::get<SymInt>(given);
  };
  return narrow(*padded, each(start), each(length));
}

}  // namespace

void bind_views(nb::module_& m) {
  using namespace nb::literals;
  using Size = const SymInt&;
  using Sizes = const Shape&;

  def_for_all<Sizes>(
      m, "view", [](const auto&... a) { return view(a...); }, "shape"_a,
      "The same memory in another shape; one size may be -1.");
  def_for_all<Sizes>(
      m, "reshape", [](const auto&... a) { return reshape(a...); }, "shape"_a,
      "Like view, but copies where the strides allow no view.");
  def_for_all<Dim, Dim>(
      m, "flatten", [](const auto&... a) { return flatten(a...); }, "start_dim"_a = 0,
      "end_dim"_a = -1, "Merges dense dimensions.");
  def_for_all<Dim, Sizes>(
      m, "unflatten", [](const auto&... a) { return unflatten(a...); }, "dim"_a, "sizes"_a,
      "Splits a dense dimension.");
  def_for_all<Dim>(
      m, "squeeze", [](const auto&... a) { return squeeze(a...); }, "dim"_a,
      "Removes a dimension of size 1.");
  def_for_all<>(
      m, "squeeze",
      [](auto x) {
        constexpr int64_t kFirst = std::same_as<decltype(x), Tensor> ? 0 : 1;
        for (int64_t dim = x.dim() - 1; dim >= kFirst; --dim) {
          if (x.size(dim) == 1) x = squeeze(x, dim);
        }
        return x;
      },
      "Removes all of them, but for a batch's first.");
  def_for_all<Dim>(
      m, "unsqueeze", [](const auto&... a) { return unsqueeze(a...); }, "dim"_a,
      "Inserts a dimension of size 1.");
  def_for_all<Dim, Dim>(
      m, "transpose", [](const auto&... a) { return transpose(a...); }, "dim0"_a, "dim1"_a,
      "Swaps two dimensions.");
  def_for_both<const std::vector<Dim>&>(
      m, "permute",
      [](const auto& x, const std::vector<Dim>& dims) {
        return permute(x, {dims.begin(), dims.end()});
      },
      "dims"_a, "Reorders the dimensions.");
  def_for_all<Sizes>(
      m, "expand", [](const auto&... a) { return expand(a...); }, "shape"_a,
      "Repeats dimensions of size 1; -1 keeps a size.");
  def_for_all<Dim, Size, const std::optional<SymInt>&, Size>(
      m, "slice", [](const auto&... a) { return slice(a...); }, "dim"_a, "start"_a = 0,
      "stop"_a = nb::none(), "step"_a = 1,
      "start:stop:step along dim. Along the ragged dimension it slices each sequence.");
  def_for_all<Dim, Size>(
      m, "select", [](const auto& x, Dim dim, Size index) { return select_any(x, dim, index); },
      "dim"_a, "index"_a, "One index of a dimension. Every sequence must have that token.");
  def_for_both<Integer, Dim>(
      m, "chunk", [](const auto& x, Integer chunks, Dim dim) { return chunk(x, chunks, dim); },
      "chunks"_a, "dim"_a = 0, "At most so many pieces of one size, the last perhaps smaller.");
  def_for_both<Size, Dim>(
      m, "split", [](const auto&... a) { return split(a...); }, "size"_a, "dim"_a = 0,
      "Pieces of one size, the last perhaps smaller.");
  def_for_both<Sizes, Dim>(
      m, "split", [](const auto&... a) { return split_with_sizes(a...); }, "size"_a, "dim"_a = 0,
      "As split_with_sizes.");
  def_for_both<Sizes, Dim>(
      m, "split_with_sizes", [](const auto&... a) { return split_with_sizes(a...); }, "sizes"_a,
      "dim"_a = 0, "Pieces of the given sizes.");
  def_for_both<>(
      m, "unbind", [](const auto& x) { return unbind(x); }, "x[0], x[1], ...");

  m.def(
      "narrow",
      [](const TensorLike& padded, const IndicesLike& lengths) {
        return narrow(*padded, *lengths);
      },
      "padded"_a, "lengths"_a, WithoutGil(), "The first lengths[i] tokens of each row, as a view.");
  m.def(
      "narrow",
      [](const TensorLike& padded, const IndicesLike& starts, const IndicesLike& lengths) {
        return narrow(*padded, *starts, *lengths);
      },
      "padded"_a, "starts"_a, "lengths"_a, WithoutGil(), "The same from starts[i].");
  def_for_both<Dim, Size, Size>(
      m, "narrow", [](const auto&... a) { return narrow(a...); }, "dim"_a, "start"_a, "length"_a,
      "As slice, but all `length` indices from `start` must be there.");
  m.def("narrow", &narrow_as_nested, "padded"_a, "dim"_a, "start"_a, "length"_a, WithoutGil(),
        "As torch.nested.narrow: a start or a length for each row gives a batch.");
  m.def(
      "from_dense", [](const TensorLike& batch) { return from_dense(*batch); }, "batch"_a,
      WithoutGil(), "[B, L, ...] as B sequences of length L.");
  m.def("to_dense", &to_dense, "x"_a, WithoutGil(), "Sequences of one length as [B, L, ...].");
}

}  // namespace jagged::python
