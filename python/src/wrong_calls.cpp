// Where no overload takes a call, nanobind lists them all. This has jagged/_wrong_calls.py name the
// cause instead. nanobind has no hook for that, so each function's vectorcall is wrapped.

#include <string_view>
#include <unordered_map>

#include "bindings.h"

namespace jagged::python {
namespace {

// Never freed, since functions may be called until the interpreter is gone.
auto& dispatchers = *new std::unordered_map<PyObject*, vectorcallfunc>();

void explain(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* names) {
  try {
    nb::python_error error;
    if (!nb::str(error.value())
             .attr("__contains__")("): incompatible function arguments")
             .is(Py_True)) {
      return error.restore();
    }
    const nb::tuple keywords = names != nullptr ? nb::borrow<nb::tuple>(names) : nb::tuple();
    // Not PyVectorcall_NARGS, since nanobind keeps a flag of its own in the high bits.
    const auto positional = static_cast<uint32_t>(flags);
    nb::list values;
    for (size_t i = 0; i < positional + keywords.size(); ++i)
      values.append(nb::handle(arguments[i]));
    const nb::object cause = nb::module_::import_("jagged._wrong_calls")
                                 .attr("explain")(nb::handle(function), values, keywords);
    PyErr_SetObject(PyExc_TypeError, cause.ptr());
  } catch (nb::python_error& error) {
    error.restore();
  }
}

PyObject* call_or_explain(PyObject* function, PyObject* const* arguments, size_t flags,
                          PyObject* names) {
  PyObject* result = dispatchers.at(function)(function, arguments, flags, names);
  if (result == nullptr && PyErr_Occurred() == PyExc_TypeError)
    explain(function, arguments, flags, names);
  return result;
}

void wrap_functions_of(nb::handle scope) {
  for (const nb::handle member : scope.attr("__dict__").attr("values")()) {
    if (nb::type_check(member)) wrap_functions_of(member);
    const PyTypeObject* type = Py_TYPE(member.ptr());
    const std::string_view name = type->tp_name;
    if (name != "nanobind.nb_func" && name != "nanobind.nb_method") continue;
    auto* slot = reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(member.ptr()) +
                                                   type->tp_vectorcall_offset);
    if (dispatchers.emplace(member.ptr(), *slot).second) *slot = call_or_explain;
  }
}

}  // namespace

void explain_wrong_calls(nb::module_& module) { wrap_functions_of(module); }

}  // namespace jagged::python
