// pickle, copy.copy and copy.deepcopy. A state is a stored format: later versions must read it.

#include <nanobind/stl/tuple.h>

#include <tuple>

#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

// The elements in row-major order.
using TensorState = std::tuple<DType, Shape, nb::bytes, std::string>;
// The offsets, unless it is packed, and the lengths.
using RaggedState = std::tuple<std::optional<Tensor>, Tensor, std::string>;
// The values, the Ragged and ragged_dim.
using BatchState = std::tuple<Tensor, Ragged, int64_t>;

size_t bytes_in(const Tensor& x) { return x.numel().value() * element_size(x.dtype()); }

template <class Body>
auto without_gil(const Body& body) {
  const ReleasedGil released;
  return body();
}

TensorState state_of(const Tensor& x) {
  const Tensor flat = without_gil([&] { return contiguous(to(x, Device::cpu())); });
  return {x.dtype(), x.sizes(), nb::bytes(flat.data(), bytes_in(flat)), printed(x.device())};
}

Tensor restored(const TensorState& state) {
  const auto& [dtype, sizes, bytes, device] = state;
  const Tensor stored = Tensor::borrow(bytes.data(), dtype, sizes);
  if (bytes_in(stored) != bytes.size()) {
    throw InvalidArgument("the pickle has " + std::to_string(bytes.size()) + " bytes for " +
                          printed(dtype) + printed(sizes));
  }
  const ReleasedGil released;
  return to(clone(stored), *DeviceLike{device});
}

RaggedState state_of(const Ragged& x) {
  const ReleasedGil released;
  return {x.is_packed() ? std::nullopt : std::optional(to(x.offsets(), Device::cpu())),
          to(x.lengths(), Device::cpu()), printed(x.device())};
}

Ragged restored(const RaggedState& state) {
  const ReleasedGil released;
  const auto& [offsets, lengths, name] = state;
  Ragged host = offsets ? Ragged::from_offsets(*offsets, lengths) : Ragged::from_lengths(lengths);
  const Device device = *DeviceLike{name};
  if (!device.is_cuda()) return host;
  const RaggedOptions known{.max_seqlen = host.max_seqlen()};
  return offsets ? Ragged::from_offsets(to(*offsets, device), to(lengths, device), known)
                 : Ragged::from_lengths(to(lengths, device), known);
}

// Without the holes, which may hold anything, such as another request's tokens.
BatchState state_of(const JaggedTensor& x) {
  const ReleasedGil released;
  const JaggedTensor packed = contiguous(x);
  // With its lengths on the GPU, even a packed batch may have spare tokens at the end.
  return {slice(packed.values(), x.ragged_dim() - 1, 0, x.ragged().num_tokens()), packed.ragged(),
          x.ragged_dim()};
}

JaggedTensor restored(const BatchState& state) { return std::make_from_tuple<JaggedTensor>(state); }

template <class T>
void def_pickling() {
  using State = decltype(state_of(std::declval<T>()));
  class_of<T>()
      // With __getstate__ alone, protocols 0 and 1 would fail.
      .def(
          "__reduce__",
          [](const T& x) {
            return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"),
                                  nb::make_tuple(nb::type<T>()), state_of(x));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__setstate__", [](T* self, const State& state) { new (self) T(restored(state)); });
}

// As in PyTorch, a shallow copy shares the elements.
template <class T>
void def_copies() {
  class_of<T>()
      .def("__copy__", [](const T& x) { return x; })
      .def(
          "__deepcopy__",
          [](const T& x, nb::handle /*memo*/) {
            if constexpr (detail::AnyTensor<T>) {
              return without_gil([&] { return clone(x); });
            } else {
              return x;  // It never changes.
            }
          },
          "memo"_a.none());
}

}  // namespace

void bind_pickling() {
  def_pickling<Tensor>();
  def_pickling<Ragged>();
  def_pickling<JaggedTensor>();
  def_copies<Tensor>();
  def_copies<Ragged>();
  def_copies<JaggedTensor>();
  def_copies<NestedTensor>();
  def_copies<NestedInt>();
  def_copies<PackedWeight>();
  class_of<NestedTensor>().def(
      "__reduce__",
      [](const NestedTensor& x) {
        return nb::make_tuple(nb::type<NestedTensor>(),
                              nb::make_tuple(by_depth(x.inner()), x.ragged()));
      },
      nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  class_of<AttentionResult>().def(
      "__reduce__",
      [](const AttentionResult& x) {
        return nb::make_tuple(nb::type<AttentionResult>(), nb::make_tuple(x.output, x.lse));
      },
      nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

}  // namespace jagged::python
