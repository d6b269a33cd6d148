// The class NestedTensor.

#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

nb::list nested_lists(const NestedTensor& x) {
  const JaggedTensor batch = contiguous(to(x.innermost(), Device::cpu()));
  nb::list entries(nb::cast(batch.values()).attr("tolist")());
  for (int64_t level = x.depth() - 1; level >= 0; --level) {
    nb::list groups;
    int64_t first = 0;
    for (const int64_t length : x.ragged(level).lengths().to_vector<int64_t>()) {
      groups.append(nb::handle(entries)[nb::slice(first, first + length)]);
      first += length;
    }
    entries = groups;
  }
  return entries;
}

nb::list sequence_lists(const JaggedTensor& x) {
  if (x.ragged_dim() == 1) return nested_lists(NestedTensor(x));
  nb::list sequences;
  for (const Tensor& sequence : unbind(to(x, Device::cpu())))
    sequences.append(nb::cast(sequence).attr("tolist")());
  return sequences;
}

}  // namespace

void bind_nested_tensor(nb::module_& module) {
  using namespace nb::literals;
  using Sizes = nb::typed<nb::tuple, SymInt, nb::ellipsis>;
  nb::class_<NestedTensor>(module, "NestedTensor",
                           "Lists of lists of sequences, [B, j0, j1, ...]: `ragged` groups the "
                           "sequences of `inner`, whose values it shares.")
      .def(nb::init<const JaggedTensor&, const Ragged&>(), "inner"_a, "ragged"_a, WithoutGil())
      .def(nb::init<const NestedTensor&, const Ragged&>(), "inner"_a, "ragged"_a, WithoutGil())
      .def("depth", &NestedTensor::depth, "The number of ragged dimensions.")
      .def(
          "ragged", [](const NestedTensor& x, Integer level) { return x.ragged(level); },
          "level"_a = 0, "The lengths of dimension level + 1.")
      .def(
          "inner", [](const NestedTensor& x) { return by_depth(x.inner()); },
          "All that ragged() groups, with one level less.")
      .def(
          "innermost", [](const NestedTensor& x) { return x.innermost(); },
          "All the sequences of the last level.")
      .def("with_innermost", &NestedTensor::with_innermost, "batch"_a,
           "The same groups of as many other sequences.")
      .def("values", [](const NestedTensor& x) { return x.values(); })
      .def_prop_ro("dtype", &NestedTensor::dtype)
      .def_prop_ro("device", [](const NestedTensor& x) { return printed(x.device()); })
      .def_prop_ro("shape",
                   [](const NestedTensor& x) { return Sizes(nb::tuple(nb::cast(x.sizes()))); })
      .def("dim", &NestedTensor::dim)
      .def("size", &NestedTensor::size, "dim"_a)
      .def(
          "numel", [](const NestedTensor& x) { return x.numel(); },
          nb::sig("def numel(self) -> int"))
      .def("__len__", [](const NestedTensor& x) { return x.size(0).value(); })
      .def("__iter__",
           [](nb::handle_t<NestedTensor> x) {
             const nb::module_ builtins = nb::module_::import_("builtins");
             return nb::typed<nb::iterator, AnyDepth>(nb::iter(
                 builtins.attr("map")(x.attr("__getitem__"), builtins.attr("range")(nb::len(x)))));
           })
      // Without it, Python would go by the length.
      .def("__bool__", [](const NestedTensor& x) { return nb::bool_(nb::cast(x.innermost())); })
      .def("tolist", &nested_lists, nb::sig("def tolist(self) -> list[typing.Any]"))
      .def("__repr__", &printed<NestedTensor>);
  class_of<JaggedTensor>().def("tolist", &sequence_lists,
                               nb::sig("def tolist(self) -> list[typing.Any]"));
}

}  // namespace jagged::python
