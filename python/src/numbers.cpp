#include "numbers.h"

#include <string_view>

#include "arrays.h"
#include "protocols.h"

namespace jagged::python {
namespace {

// Of an exact int or a subclass.
std::optional<int64_t> in_64_bits(nb::handle integer) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

// An array's __float__ would round a large integer, and its __index__ refuses a float.
nb::object plain_number(nb::handle object) {
  static const AttributeName item("item");
  check_no_gradient_is_lost(object);
  return item.is_defined_for(object) ? object.attr("item")() : nb::borrow(object);
}

double real_value(nb::handle number) {
  const double value = PyFloat_AsDouble(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

}  // namespace

bool is_bool(nb::handle object) {
  return PyBool_Check(object.ptr()) ||
         std::string_view(Py_TYPE(object.ptr())->tp_name) == "numpy.bool";
}

std::optional<int64_t> as_integer(nb::handle object) {
  if (PyLong_CheckExact(object.ptr())) return in_64_bits(object);
  if (PyIndex_Check(object.ptr()) == 0 || is_bool(object)) return {};
  if (!is_array(object)) {
    const nb::object integer = nb::steal(PyNumber_Index(object.ptr()));
    if (!integer) throw nb::python_error();
    return in_64_bits(integer);
  }
  if (!nb::tuple(object.attr("shape")).empty()) return {};
  const nb::object element = object.attr("item")();
  return PyLong_CheckExact(element.ptr()) ? in_64_bits(element) : std::nullopt;
}

std::optional<int64_t> as_dim(nb::handle object) {
  return PyLong_CheckExact(object.ptr()) || !is_array(object) ? as_integer(object) : std::nullopt;
}

bool is_number(nb::handle object) {
  const PyNumberMethods* methods = Py_TYPE(object.ptr())->tp_as_number;
  return methods != nullptr && (methods->nb_float != nullptr || methods->nb_index != nullptr);
}

double import_real(nb::handle object) { return real_value(plain_number(object)); }

Scalar import_scalar(nb::handle object) {
  const nb::object number = plain_number(object);
  if (PyIndex_Check(number.ptr()) != 0) {
    if (const auto integer = in_64_bits(nb::int_(number))) return *integer;
  }
  return real_value(number);
}

}  // namespace jagged::python
