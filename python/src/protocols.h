#pragma once

#include <nanobind/nanobind.h>

// Python runs signal handlers between any two bytecodes, so each call into Python may raise
// KeyboardInterrupt. nanobind's hasattr, try_cast and getattr with a default would drop it.
namespace jagged::python {

namespace nb = nanobind;

// An attribute's name. Keep it in a static; it is never freed.
struct AttributeName {
  explicit AttributeName(const char* text) : interned(PyUnicode_InternFromString(text)) {}

  // Whether the object's class has the attribute. This runs no Python code.
  bool is_defined_for(nb::handle object) const {
    return _PyType_Lookup(Py_TYPE(object.ptr()), interned) != nullptr;
  }

  PyObject* interned;
};

}  // namespace jagged::python
