// Attention, on contiguous keys and values and on a paged pool.

#include <jagged/detail/backward.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

// Defines attend(query, keys..., options), with the options as keywords.
template <class... Keys, class Function, class... Extra>
void def_with_options(nb::module_& m, const char* name, Function attend, const char* description,
                      const Extra&... key_names) {
  m.def(
      name,
      [attend](const JaggedTensor& query, const Keys&... keys, const std::optional<Real>& scale,
               bool causal, const std::string& alignment,
               const std::optional<std::pair<OptionalSize, OptionalSize>>& window,
               const std::optional<Real>& softcap, const std::optional<TensorLike>& alibi_slopes,
               const std::optional<TensorLike>& sinks,
               const std::optional<JaggedTensor>& key_ranges,
               const std::optional<TensorLike>& relative_bias,
               const std::optional<NestedTensor>& bias, const std::optional<JaggedTensor>& out) {
        return attend(query, keys...,
                      AttentionOptions{
                          .scale = optional_real(scale),
                          .causal = causal,
                          .alignment = choose<Alignment>("alignment", alignment,
                                                         {{"bottom_right", Alignment::bottom_right},
                                                          {"top_left", Alignment::top_left},
                                                          {"after_keys", Alignment::after_keys}}),
                          .window = window ? Window{window->first, window->second} : Window{},
                          .softcap = optional_real(softcap),
                          .alibi_slopes = optional_tensor(alibi_slopes),
                          .sinks = optional_tensor(sinks),
                          .out = out,
                          .key_ranges = key_ranges,
                          .relative_bias = optional_tensor(relative_bias),
                          .bias = bias});
      },
      "query"_a, key_names..., nb::kw_only(), "scale"_a = nb::none(), "causal"_a = false,
      "alignment"_a = "bottom_right", "window"_a = nb::none(), "softcap"_a = nb::none(),
      "alibi_slopes"_a = nb::none(), "sinks"_a = nb::none(), "key_ranges"_a = nb::none(),
      "relative_bias"_a = nb::none(), "bias"_a = nb::none(), "out"_a = nb::none(), WithoutGil(),
      description);
}

template <class Function>
void def_attention(nb::module_& m, const char* name, Function attend, const char* description) {
  def_with_options<JaggedTensor, JaggedTensor>(m, name, attend, description, "key"_a, "value"_a);
  def_with_options<PagedKV>(m, name, attend, "The same on keys and values in pages.", "kv"_a);
}

// For jagged.torch.
void bind_attention_gradients(nb::module_& m) {
  using Wanted = decltype(detail::AttentionBackward::wanted);
  using Result = std::optional<AttentionResult>;
  def_with_options<JaggedTensor, JaggedTensor, Result, JaggedTensor, std::optional<JaggedTensor>,
                   Wanted>(
      m, "_attention_gradients",
      [](const JaggedTensor& query, const JaggedTensor& key, const JaggedTensor& value,
         const Result& result, const JaggedTensor& of_output,
         const std::optional<JaggedTensor>& of_lse, const Wanted& wanted,
         const AttentionOptions& options) {
        return detail::attention_gradients(query, key, value, options,
                                           {result, of_output, of_lse, wanted});
      },
      "Attention's backward pass alone.", "key"_a, "value"_a, "result"_a.none(), "of_output"_a,
      "of_lse"_a.none(), "wanted"_a);
}

void bind_paged_kv(nb::module_& m) {
  nb::class_<PagedKV>(m, "PagedKV",
                      "A batch's keys and values in pools [pages, page_size, Hkv, D].")
      .def(
          "__init__",
          [](PagedKV* self, const TensorLike& keys, const TensorLike& values,
             const std::variant<JaggedTensor, TensorLike>& page_table,
             const std::variant<Ragged, IndicesLike>& lengths) {
            PagedKV kv{*keys, *values, {}, {}};
            if (const auto* rows = std::get_if<JaggedTensor>(&page_table)) {
              kv.page_table = *rows;
            } else {
              kv.page_table = *std::get<TensorLike>(page_table);
            }
            const auto* ragged = std::get_if<Ragged>(&lengths);
            kv.lengths =
                ragged != nullptr ? *ragged : Ragged::from_lengths(*std::get<IndicesLike>(lengths));
            new (self) PagedKV(std::move(kv));
          },
          "keys"_a, "values"_a, "page_table"_a, "lengths"_a)
      .def_ro("keys", &PagedKV::keys)
      .def_ro("values", &PagedKV::values)
      .def_ro("page_table", &PagedKV::page_table)
      .def_ro("lengths", &PagedKV::lengths)
      .def("layer", &PagedKV::layer, "index"_a, "One layer of pools that hold several.");
  m.def("append_kv", &append_kv, "kv"_a, "key"_a, "value"_a, WithoutGil(),
        "Writes key and value to the last positions of each sequence.");
}

// Its methods keep the GIL, so that threads take turns.
void bind_paged_kv_cache(nb::module_& m) {
  nb::class_<PagedKVCache>(m, "PagedKVCache", "Owns a pool, and hands out its pages.")
      .def(
          "__init__",
          [](PagedKVCache* self, Integer pages, Integer kv_heads, Integer head_size, Integer layers,
             Integer page_size, std::optional<Integer> value_size, DType dtype,
             const OptionalDevice& device) {
            new (self) PagedKVCache({layers, pages, page_size, kv_heads, head_size, value_size,
                                     dtype, or_current(device)});
          },
          nb::kw_only(), "pages"_a, "kv_heads"_a, "head_size"_a, "layers"_a = 1, "page_size"_a = 16,
          "value_size"_a = nb::none(), "dtype"_a = DType::float32, "device"_a = nb::none())
      .def("add", &PagedKVCache::add, "The id of a new, empty sequence.")
      .def(
          "fork", [](PagedKVCache& cache, Integer sequence) { return cache.fork(sequence); },
          "sequence"_a, "The id of a copy that shares its pages.")
      .def(
          "truncate",
          [](PagedKVCache& cache, Integer sequence, Integer length) {
            cache.truncate(sequence, length);
          },
          "sequence"_a, "length"_a)
      .def(
          "release", [](PagedKVCache& cache, Integer sequence) { cache.release(sequence); },
          "sequence"_a)
      .def(
          "extend",
          [](PagedKVCache& cache, const IndicesLike& sequences, const IndicesLike& counts) {
            return cache.extend(*sequences, *counts);
          },
          "sequences"_a, "counts"_a, "Makes room for more tokens, and gives that batch.")
      .def("mark_filled", &PagedKVCache::mark_filled, "batch"_a,
           "Says that you wrote a batch's new slots without append_kv.")
      .def(
          "length",
          [](const PagedKVCache& cache, Integer sequence) { return cache.length(sequence); },
          "sequence"_a)
      .def_prop_ro("free_pages", &PagedKVCache::free_pages);
}

}  // namespace

void bind_attention(nb::module_& module) {
  bind_paged_kv(module);
  bind_paged_kv_cache(module);
  nb::class_<AttentionResult>(module, "AttentionResult",
                              "An output and its log-sum-exp; unpacks as a pair.")
      .def(nb::init<JaggedTensor, JaggedTensor>(), "output"_a, "lse"_a)
      .def_ro("output", &AttentionResult::output)
      .def_ro("lse", &AttentionResult::lse)
      .def("__iter__", [](const AttentionResult& result) {
        return nb::typed<nb::iterator, JaggedTensor>(
            nb::iter(nb::make_tuple(result.output, result.lse)));
      });
  def_attention(
      module, "scaled_dot_product_attention",
      [](const auto&... arguments) { return scaled_dot_product_attention(arguments...); },
      "Attention within each sequence, on [B, j, H, D] or [B, H, j, D].");
  def_attention(
      module, "scaled_dot_product_attention_with_lse",
      [](const auto&... arguments) { return scaled_dot_product_attention_with_lse(arguments...); },
      "Attention, and each query's log-sum-exp.");
  def_attention(
      module, "pointwise_attention",
      [](const auto&... arguments) { return pointwise_attention(arguments...); },
      "HSTU's attention: the sum of silu(score) * value over the visible keys.");
  bind_attention_gradients(module);
  module.def("merge_attention", &merge_attention, "a"_a, "b"_a, WithoutGil(),
             "Combines the results of the same queries on two sets of keys.");
}

}  // namespace jagged::python
