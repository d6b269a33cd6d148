// The operations that take or give a NestedTensor in a form of their own. The others are bound
// beside their forms for a batch.

#include "nested.h"

#include "bindings.h"

namespace jagged::python {

void bind_nested_operations(nb::module_& m) {
  using namespace nb::literals;
  using Levels = const std::vector<Ragged>&;

  m.def(
      "to_padded",
      [](const NestedTensor& x, const ScalarLike& pad_value, const std::optional<Shape>& lengths,
         const std::string& side, bool truncate) {
        return to_padded(x, {*pad_value, lengths, side_named(side), truncate});
      },
      "x"_a, nb::kw_only(), "pad_value"_a = 0, "lengths"_a = nb::none(), "side"_a = "right",
      "truncate"_a = false, WithoutGil(), "Copies [B, j0, j1, ...] to [B, L0, L1, ...].");
  m.def(
      "nested_from_padded",
      [](const TensorLike& padded, Levels levels, const std::string& side) {
        return by_depth(nested_from_padded(*padded, levels, {side_named(side)}));
      },
      "padded"_a, "levels"_a, nb::kw_only(), "side"_a = "right", WithoutGil(),
      "Copies the tokens of [B, L0, L1, ...], given the lengths of each level.");
  m.def(
      "nested_narrow",
      [](const TensorLike& padded, Levels levels) {
        return by_depth(nested_narrow(*padded, levels));
      },
      "padded"_a, "levels"_a, WithoutGil(), "Like nested_from_padded, as a view.");

  m.def(
      "index_select",
      [](const NestedTensor& x, Dim dim, const IndicesLike& indices) {
        return index_select(x, dim, *indices);
      },
      "x"_a, "dim"_a, "indices"_a, WithoutGil());
  m.def("cat", nb::overload_cast<const std::vector<NestedTensor>&, Dim>(&cat), "parts"_a,
        "dim"_a = 0, WithoutGil());
  m.def(
      "stack",
      [](const std::vector<NestedTensor>& parts, Dim dim) {
        const bool is_in_front = !parts.empty() && (dim == 0 || dim == -parts[0].dim() - 1);
        return is_in_front ? nested_tensor(parts) : stack(parts, dim);
      },
      "parts"_a, "dim"_a = 0, WithoutGil());
  m.def("copy_", nb::overload_cast<const NestedTensor&, const NestedTensor&>(&copy_),
        "destination"_a, "source"_a, WithoutGil());

  m.def(
      "embedding_bag",
      [](const NestedTensor& ids, const TensorLike& table, const std::string& mode,
         const std::optional<NestedTensor>& weights, std::optional<Integer> padding_idx) {
        return by_depth(embedding_bag(
            ids, *table, {bag_mode_named(mode), weights, optional_integer(padding_idx)}));
      },
      "ids"_a, "table"_a, nb::kw_only(), "mode"_a = "mean", "per_sample_weights"_a = nb::none(),
      "padding_idx"_a = nb::none(), WithoutGil(),
      "The bags are the last level: [B, j0, j1] gives [B, j0, D].");

  m.def("pairwise_matmul", &pairwise_matmul, "q"_a, "k"_a, WithoutGil(),
        "[B, j_q, H, D] and [B, j_k, H, D] to scores [B, j_q, j_k, H]; also without H.");
}

}  // namespace jagged::python
