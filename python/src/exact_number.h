#pragma once

#include "bindings.h"

namespace jagged::python {

// A number whose kind decides a result's dtype, so that no bool or integer may pass as a float.
struct ExactNumber {
  // Absent for an integer of more than 64 bits.
  std::optional<std::variant<int64_t, bool, double>> number;
  // In place of the number, so that a trace need not pin it.
  OptionalSize size;
};

}  // namespace jagged::python

template <>
struct nanobind::detail::type_caster<jagged::python::ExactNumber> {
  NB_TYPE_CASTER(jagged::python::ExactNumber, const_name("float"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    return jagged::python::try_reading(flags, cleanup, [&] { return read(source); });
  }

  bool read(handle source) {
    if (jagged::python::is_array(source) || isinstance<jagged::JaggedTensor>(source)) return false;
    value.size.reset();
    if (isinstance<jagged::python::SymbolicSize>(source)) {
      value.size = inst_ptr<jagged::python::SymbolicSize>(source)->size;
    } else if (jagged::python::is_bool(source)) {
      value.number = PyObject_IsTrue(source.ptr()) == 1;
    } else if (PyIndex_Check(source.ptr()) != 0) {
      value.number = jagged::python::as_integer(source);
    } else if (jagged::python::is_number(source)) {
      value.number = jagged::python::import_real(source);
    } else {
      return false;
    }
    return true;
  }
};
