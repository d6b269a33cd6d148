// x[...]. jagged/_indexing.py takes all but one integer.

#include "bindings.h"
#include "nested.h"

namespace jagged::python {
namespace {

nb::object index_in_python(nb::handle x, nb::handle index) {
  return nb::module_::import_("jagged._indexing").attr("index")(x, index);
}

template <class AnyTensor>
void def_indexing() {
  class_of<AnyTensor>()
      .def("__getitem__",
           [](const AnyTensor& x, const SymInt& index) {
             try {
               if constexpr (std::same_as<AnyTensor, NestedTensor>) {
                 return by_depth(x[index]);
               } else {
                 return x[index];
               }
             } catch (const InvalidArgument& error) {
               throw nb::index_error(error.what());
             }
           })
      .def("__getitem__", &index_in_python, nb::arg("index").none(),
           nb::sig(
               "def __getitem__(self, index: _Slice | list[int] | list[bool], /) -> typing.Self"))
      .def("__getitem__", &index_in_python, nb::arg("index").none(),
           nb::sig("def __getitem__(self, index: object, /) -> typing.Any"));
}

}  // namespace

void bind_indexing() {
  def_indexing<Tensor>();
  def_indexing<JaggedTensor>();
  def_indexing<NestedTensor>();
}

}  // namespace jagged::python
