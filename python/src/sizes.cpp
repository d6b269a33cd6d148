// SymInt: what a size is in Python while it may differ between a trace's calls.

#include <functional>

#include "bindings.h"

namespace jagged::python {
namespace {

nb::int_ pinned(const SymInt& x) { return nb::int_(x.value()); }

// With a 64-bit integer it stays symbolic. With any other number it is pinned, and Python does the
// rest.
template <class Compute>
void def_size_operator(nb::class_<SymbolicSize>& type, const std::string& name,
                       const Compute& compute, bool is_reflected = false) {
  const std::string method = (is_reflected ? "__r" : "__") + name + "__";
  type.def(
      method.c_str(),
      [=](const SymbolicSize& self, const nb::object& other) -> nb::object {
        if (is_array(other)) return nb::borrow(Py_NotImplemented);
        if (SymInt size; PyIndex_Check(other.ptr()) != 0 && nb::try_cast(other, size)) {
          return nb::cast(is_reflected ? compute(size, self.size) : compute(self.size, size));
        }
        if (!nb::isinstance(other, nb::module_::import_("numbers").attr("Number"))) {
          return nb::borrow(Py_NotImplemented);
        }
        const nb::object function =
            name == "divmod" ? nb::module_::import_("builtins").attr("divmod")
                             : nb::module_::import_("operator").attr(("__" + name + "__").c_str());
        return is_reflected ? function(other, pinned(self.size))
                            : function(pinned(self.size), other);
      },
      nb::arg("other").none(),
      nb::sig(("def " + method + "(self, other: typing.Any) -> typing.Any").c_str()));
}

template <class Compute>
void def_arithmetic(nb::class_<SymbolicSize>& type, const std::string& name,
                    const Compute& compute) {
  def_size_operator(type, name, compute);
  def_size_operator(type, name, compute, true);
}

// isinstance(size, int) asks for __class__. An int's other public attributes pin the size.
PyObject* size_attribute(PyObject* self, PyObject* name) {
  const nb::handle int_type = reinterpret_cast<PyObject*>(&PyLong_Type);
  if (PyUnicode_CompareWithASCIIString(name, "__class__") == 0) return int_type.inc_ref().ptr();
  const bool is_public = PyUnicode_GetLength(name) > 0 && PyUnicode_ReadChar(name, 0) != '_';
  if (!is_public || !nb::hasattr(int_type, name)) return PyObject_GenericGetAttr(self, name);
  const nb::object value = nb::steal(PyNumber_Index(self));
  return value.is_valid() ? PyObject_GetAttr(value.ptr(), name) : nullptr;
}

}  // namespace

void bind_sizes(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_getattro, reinterpret_cast<void*>(size_attribute)},
                                      {0, nullptr}};
  nb::class_<SymbolicSize> type(
      module, "SymInt", "An int in a trace. Comparing it, or taking its value, records a guard.",
      nb::type_slots(slots));
  using Sizes = std::function<SymInt(const SymInt&, const SymInt&)>;
  using Test = std::function<bool(const SymInt&, const SymInt&)>;
  for (const auto& [name, compute] :
       std::initializer_list<std::pair<const char*, Sizes>>{{"add", std::plus()},
                                                            {"sub", std::minus()},
                                                            {"mul", std::multiplies()},
                                                            {"floordiv", std::divides()},
                                                            {"mod", std::modulus()}}) {
    def_arithmetic(type, name, compute);
  }
  for (const auto& [name, test] :
       std::initializer_list<std::pair<const char*, Test>>{{"eq", std::equal_to()},
                                                           {"ne", std::not_equal_to()},
                                                           {"lt", std::less()},
                                                           {"le", std::less_equal()},
                                                           {"gt", std::greater()},
                                                           {"ge", std::greater_equal()}}) {
    def_size_operator(type, name, test);
  }
  def_arithmetic(type, "truediv",
                 [](const SymInt& a, const SymInt& b) { return pinned(a) / pinned(b); });
  for (const std::string name : {"pow", "and", "or", "xor", "lshift", "rshift"}) {
    def_arithmetic(type, name, [=](const SymInt& a, const SymInt& b) {
      return pinned(a).attr(("__" + name + "__").c_str())(pinned(b));
    });
  }
  def_arithmetic(type, "divmod",
                 [](const SymInt& a, const SymInt& b) { return nb::make_tuple(a / b, a % b); });
  type.def("__neg__", [](const SymbolicSize& x) { return -x.size; })
      .def("__pos__", [](const SymbolicSize& x) { return x.size; })
      .def("__abs__", [](const SymbolicSize& x) { return sym_max(x.size, -x.size); })
      .def("__bool__", [](const SymbolicSize& x) { return x.size != 0; })
      .def("__index__", [](const SymbolicSize& x) { return x.size.value(); })
      .def("__invert__", [](const SymbolicSize& x) { return -1 - x.size; })
      .def("__hash__", [](const SymbolicSize& x) { return nb::hash(pinned(x.size)); })
      .def(
          "__round__",
          [](const SymbolicSize& x, const std::optional<int64_t>& digits) {
            return digits ? nb::cast<SymInt>(pinned(x.size).attr("__round__")(*digits)) : x.size;
          },
          nb::arg("ndigits") = nb::none())
      .def(
          "__reduce_ex__",
          [](const SymbolicSize& x, nb::handle /*protocol*/) {
            const nb::int_ value = pinned(x.size);
            return nb::make_tuple(value.type(), nb::make_tuple(value));
          },
          nb::sig("def __reduce_ex__(self, protocol: typing.SupportsIndex, /) -> tuple[typing.Any, "
                  "...]"))
      // The text could choose a branch or a key, so only a finished trace shows the expression.
      .def("__repr__",
           [](const SymbolicSize& x) { return printed(is_tracing() ? x.size.value() : x.size); })
      .def("__format__", [](const SymbolicSize& x, const std::string& format) {
        const nb::object shown =
            is_tracing() ? nb::object(pinned(x.size)) : nb::cast(printed(x.size));
        return nb::str(shown.attr("__format__")(format));
      });
  for (const char* name : {"__trunc__", "__floor__", "__ceil__"}) {
    type.def(name, [](const SymbolicSize& x) { return x.size; });
  }
  module.def("sym_min", &sym_min, nb::arg("a"), nb::arg("b"), "As min, with no guard.");
  module.def("sym_max", &sym_max, nb::arg("a"), nb::arg("b"), "As max, with no guard.");
}

}  // namespace jagged::python
