// Embeddings, the numbering of tokens, and managing a batch.

#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

std::optional<Device> optional_device(const OptionalDevice& device) {
  return device ? std::optional(**device) : std::nullopt;
}

template <class Ids>
void def_embedding(nb::module_& m) {
  m.def(
      "embedding",
      [](const Ids& ids, const TensorLike& table, std::optional<Integer> padding_idx) {
        return embedding(unwrapped(ids), *table, {optional_integer(padding_idx)});
      },
      "ids"_a, "table"_a, "padding_idx"_a = nb::none(), WithoutGil(),
      "The table's row for each id: [...] gives [..., D]. The row padding_idx gets no gradient.");
}

void bind_embeddings(nb::module_& m) {
  def_embedding<JaggedTensor>(m);
  def_embedding<NestedTensor>(m);
  def_embedding<TensorLike>(m);
  m.def(
      "embedding_bag",
      [](const JaggedTensor& ids, const TensorLike& table, const std::string& mode,
         const std::optional<JaggedTensor>& weights, std::optional<Integer> padding_idx) {
        return embedding_bag(ids, *table,
                             {bag_mode_named(mode), weights, optional_integer(padding_idx)});
      },
      "ids"_a, "table"_a, nb::kw_only(), "mode"_a = "mean", "per_sample_weights"_a = nb::none(),
      "padding_idx"_a = nb::none(), WithoutGil(),
      "Reduces the rows of each sequence of ids: [B, j] gives [B, D].");
}

template <class Batch>
void bind_numbering(nb::module_& m, const char* argument) {
  m.def(
      "position_ids",
      [](const Batch& batch, const std::optional<IndicesLike>& starts, DType dtype,
         const OptionalDevice& device) {
        return position_ids(batch, {optional_tensor(starts), dtype, optional_device(device)});
      },
      nb::arg(argument), nb::kw_only(), "starts"_a = nb::none(), "dtype"_a = DType::int64,
      "device"_a = nb::none(), WithoutGil(), "[B, j]: each token's position in its sequence.");
  m.def(
      "sequence_ids",
      [](const Batch& batch, DType dtype, const OptionalDevice& device) {
        return sequence_ids(batch, {dtype, optional_device(device)});
      },
      nb::arg(argument), nb::kw_only(), "dtype"_a = DType::int64, "device"_a = nb::none(),
      WithoutGil(), "[B, j]: the index of each token's sequence.");
}

void bind_ranges(nb::module_& m) {
  m.def(
      "arange",
      [](const SymInt& end, DType dtype, const OptionalDevice& device) {
        return arange(end, dtype, or_current(device));
      },
      "end"_a, nb::kw_only(), "dtype"_a = DType::int64, "device"_a = nb::none(), WithoutGil(),
      "0, 1, ... up to but not including end.");
  m.def(
      "arange",
      [](const SymInt& start, const SymInt& end, const SymInt& step, DType dtype,
         const OptionalDevice& device) {
        return arange(start, end, step, dtype, or_current(device));
      },
      "start"_a, "end"_a, "step"_a = 1, nb::kw_only(), "dtype"_a = DType::int64,
      "device"_a = nb::none(), WithoutGil(), "The numbers of range(start, end, step).");
}

void def_end_token(nb::module_& m, const char* name,
                   Tensor (*take)(const JaggedTensor&, const EndTokenOptions&)) {
  m.def(
      name, [take](const JaggedTensor& x, const ScalarLike& fill) { return take(x, {*fill}); },
      "x"_a, nb::kw_only(), "fill"_a = 0, WithoutGil(),
      "One token of each sequence, or fill for an empty one: [B, j, ...] gives [B, ...].");
}

template <class Add>
void def_add_token(nb::module_& m, const char* name, Add add) {
  m.def(
      name, [add](const JaggedTensor& x, const TensorLike& token) { return add(x, *token); }, "x"_a,
      "token"_a, WithoutGil(), "Adds one token to each sequence. It broadcasts to [B, ...].");
  m.def(
      name, [add](const JaggedTensor& x, const ScalarLike& token) { return add(x, *token); }, "x"_a,
      "token"_a, WithoutGil());
}

template <class X, class Index>
void def_gather(nb::module_& m) {
  m.def(
      "gather",
      [](const X& x, Dim dim, const Index& index) {
        return gather(unwrapped(x), dim, unwrapped(index));
      },
      "x"_a, "dim"_a, "index"_a, WithoutGil(),
      "For each element of index, x's at that position along dim.");
}

void bind_batching(nb::module_& m) {
  m.def(
      "index_select",
      [](const JaggedTensor& x, Dim dim, const IndicesLike& indices,
         const OptionalSize& token_bound) { return index_select(x, dim, *indices, {token_bound}); },
      "x"_a, "dim"_a, "indices"_a, nb::kw_only(), "token_bound"_a = nb::none(), WithoutGil(),
      "Copies the given indices of dim; along dimension 0, sequences.");
  m.def(
      "index_select",
      [](const TensorLike& x, Dim dim, const IndicesLike& indices) {
        return index_select(*x, dim, *indices);
      },
      "x"_a, "dim"_a, "indices"_a, WithoutGil());
  m.def(
      "index_add",
      [](const TensorLike& x, Dim dim, const IndicesLike& indices, const TensorLike& source) {
        return index_add(*x, dim, *indices, *source);
      },
      "x"_a, "dim"_a, "indices"_a, "source"_a, WithoutGil(),
      "A copy of x to whose index indices[i] of dim is added the source's index i.");
  m.def("cat", nb::overload_cast<const std::vector<JaggedTensor>&, Dim>(&cat), "parts"_a,
        "dim"_a = 0, WithoutGil(), "Joins batches, each of their sequences, or their features.");
  m.def(
      "cat",
      [](const std::vector<TensorLike>& arrays, Dim dim) { return cat(unwrapped(arrays), dim); },
      "parts"_a, "dim"_a = 0, WithoutGil());
  m.def(
      "stack",
      [](const std::vector<JaggedTensor>& parts, Dim dim) -> AnyDepth {
        const bool is_in_front = !parts.empty() && (dim == 0 || dim == -parts[0].dim() - 1);
        return is_in_front ? AnyDepth(nested_tensor(parts)) : AnyDepth(stack(parts, dim));
      },
      "parts"_a, "dim"_a = 0, WithoutGil(), "Joins parts of one shape along a new dimension.");
  m.def(
      "stack",
      [](const std::vector<TensorLike>& arrays, Dim dim) { return stack(unwrapped(arrays), dim); },
      "parts"_a, "dim"_a = 0, WithoutGil());
  def_gather<JaggedTensor, JaggedTensor>(m);
  def_gather<JaggedTensor, TensorLike>(m);
  def_gather<TensorLike, JaggedTensor>(m);
  def_gather<TensorLike, TensorLike>(m);
  def_for_all<const DimsLike&>(
      m, "flip", [](const auto& x, const DimsLike& dims) { return flip(x, listed(dims)); },
      "dims"_a,
      "A copy with these dimensions in reverse. Along a ragged one, each sequence is reversed.");
  def_add_token(m, "prepend_token", [](const auto&... a) { return prepend_token(a...); });
  def_add_token(m, "append_token", [](const auto&... a) { return append_token(a...); });
  m.def(
      "split_sequences",
      [](const JaggedTensor& x, const IndicesLike& counts) {
        const auto [head, tail] = split_sequences(x, *counts);
        return std::pair(head, tail);
      },
      "x"_a, "counts"_a, WithoutGil(),
      "The first counts[i] tokens of each sequence, and the rest, as views.");
  m.def("masked_select", &masked_select, "x"_a, "mask"_a, WithoutGil(),
        "Copies the tokens where mask, bool[B, j], is true.");
  m.def("split_by_tokens", &split_by_tokens, "x"_a, "max_tokens"_a, WithoutGil(),
        "Views of consecutive sequences, as many in each as fit. A longer one goes alone.");
}

}  // namespace

void bind_sequences(nb::module_& module) {
  bind_embeddings(module);
  bind_numbering<JaggedTensor>(module, "x");
  bind_numbering<Ragged>(module, "ragged");
  bind_ranges(module);
  def_end_token(module, "first_token", &first_token);
  def_end_token(module, "last_token", &last_token);
  bind_batching(module);
}

}  // namespace jagged::python
