#pragma once

#include <jagged/detail/watch.h>
#include <jagged/jagged.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <filesystem>
#include <limits>
#include <vector>

#include "arrays.h"
#include "deferred.h"
#include "numbers.h"

// How arguments cross from Python. Take these types in place of int64_t and double: nanobind's own
// casters make a number of any bool or tensor.
namespace jagged::python {

// A SymInt that is neither a plain integer nor a nested int.
struct SymbolicSize {
  SymInt size;
};

struct Integer {
  operator int64_t() const { return value; }

  int64_t value = 0;
};

using TensorLike = Deferred<Tensor, import_array>;
using IndicesLike = Deferred<Tensor, import_indices>;
using Real = Deferred<double, import_real>;
using ScalarLike = Deferred<Scalar, import_scalar>;

// PyTorch's or NumPy's, if we have the same.
std::optional<DType> as_foreign_dtype(nb::handle object);

// PyTorch moves a tensor's memory to grow it or to share it, and frees the old.
inline void follow_move(Tensor& x) {
  if (std::optional<Tensor> moved = detail::relocated(x)) x = std::move(*moved);
}
inline void follow_move(JaggedTensor& x) {
  if (const std::optional<Tensor> moved = detail::relocated(x.values()))
    x = JaggedTensor(*moved, x.ragged(), x.ragged_dim());
}
inline void follow_move(NestedTensor& x) {
  if (const std::optional<Tensor> moved = detail::relocated(x.values()))
    x = x.with_innermost(JaggedTensor(*moved, x.innermost().ragged()));
}
inline void follow_move(PagedKV& x) {
  follow_move(x.keys);
  follow_move(x.values);
  std::visit([](auto& table) { follow_move(table); }, x.page_table);
}

}  // namespace jagged::python

namespace nanobind::detail {

template <class Borrower>
struct borrower_caster : type_caster_base<Borrower> {
  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (!type_caster_base<Borrower>::from_python(source, flags, cleanup)) return false;
    Borrower* borrower = *this;
    if (borrower == nullptr || (flags & cast_flags::construct) != 0) return true;
    return jagged::python::try_reading(flags, cleanup, [&] {
      jagged::python::follow_move(*borrower);
      return true;
    });
  }
};
template <>
struct type_caster<jagged::Tensor> : borrower_caster<jagged::Tensor> {};
template <>
struct type_caster<jagged::JaggedTensor> : borrower_caster<jagged::JaggedTensor> {};
template <>
struct type_caster<jagged::NestedTensor> : borrower_caster<jagged::NestedTensor> {};
template <>
struct type_caster<jagged::PagedKV> : borrower_caster<jagged::PagedKV> {};

template <>
struct type_caster<jagged::python::TensorLike> {
  NB_TYPE_CASTER(jagged::python::TensorLike, const_name("_TensorLike"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!jagged::python::is_array(source)) return false;
    const jagged::Tensor* own = nullptr;
    value = try_cast(source, own) ? Value(*own) : Value(source);
    return true;
  }
};

template <>
struct type_caster<jagged::python::IndicesLike> {
  NB_TYPE_CASTER(jagged::python::IndicesLike,
                 const_name("_TensorLike | collections.abc.Sequence[int]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!jagged::python::is_array(source) && PySequence_Check(source.ptr()) == 0) return false;
    value = Value(source);
    return true;
  }
};

template <class Number>
struct number_caster {
  NB_TYPE_CASTER(Number, const_name("float"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!jagged::python::is_number(source)) return false;
    value =
        PyFloat_CheckExact(source.ptr()) ? Value(PyFloat_AS_DOUBLE(source.ptr())) : Value(source);
    return true;
  }
};
template <>
struct type_caster<jagged::python::Real> : number_caster<jagged::python::Real> {};
template <>
struct type_caster<jagged::python::ScalarLike> : number_caster<jagged::python::ScalarLike> {};

template <class Wrapped, auto kRead>
struct integer_caster {
  NB_TYPE_CASTER(Wrapped, const_name("int"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    // What an interrupted read leaves, and no function takes.
    value = Value{std::numeric_limits<int64_t>::min()};
    return jagged::python::try_reading(flags, cleanup, [&] {
      const std::optional<int64_t> integer = kRead(source);
      if (integer) value = Value{*integer};
      return integer.has_value();
    });
  }
};
template <>
struct type_caster<jagged::Dim> : integer_caster<jagged::Dim, jagged::python::as_dim> {};
template <>
struct type_caster<jagged::python::Integer>
    : integer_caster<jagged::python::Integer, jagged::python::as_integer> {};

template <>
struct type_caster<jagged::SymInt> {
  NB_TYPE_CASTER(jagged::SymInt, const_name("int | ") + make_caster<jagged::NestedInt>::Name)

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (!PyLong_Check(source.ptr())) {
      if (const jagged::NestedInt* nested = nullptr;
          !source.is_none() && try_cast(source, nested)) {
        value = *nested;
        return true;
      }
      if (isinstance<jagged::python::SymbolicSize>(source)) {
        value = inst_ptr<jagged::python::SymbolicSize>(source)->size;
        return true;
      }
    }
    // Only for nb::cast, so that `size + True` in a trace is as in Python.
    if ((flags & cast_flags::manual) != 0 && PyBool_Check(source.ptr())) {
      value = source.is(Py_True) ? 1 : 0;
      return true;
    }
    make_caster<jagged::python::Integer> integer;
    if (!integer.from_python(source, flags, cleanup)) return false;
    value = integer.value.value;
    return true;
  }

  static handle from_cpp(const jagged::SymInt& size, rv_policy /*policy*/, cleanup_list* cleanup) {
    if (size.is_symbolic()) return cast(jagged::python::SymbolicSize{size}).release();
    return size.is_nested() ? make_caster<jagged::NestedInt>::from_cpp(size.nested_int(),
                                                                       rv_policy::move, cleanup)
                            : PyLong_FromLongLong(size.value());
  }
};

// With no conversion from an int, or to(x, 1) would cast to float16 where a GPU was meant.
template <>
struct type_caster<jagged::DType> {
  NB_TYPE_CASTER(jagged::DType, io_name("_DTypeLike", "DType"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    int64_t number = 0;
    const bool is_ours =
        NB_CALL(enum_from_python)(NB_CTX_C(cleanup), &typeid(Value), source.ptr(), &number, 0);
    value = static_cast<Value>(number);
    return is_ours || jagged::python::try_reading(flags, cleanup, [&] {
             const std::optional<Value> found = jagged::python::as_foreign_dtype(source);
             if (found) value = *found;
             return found.has_value();
           });
  }

  static handle from_cpp(Value dtype, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    return NB_CALL(enum_from_cpp)(NB_CTX_C(cleanup), &typeid(Value), static_cast<int64_t>(dtype));
  }
};

// As a named tuple.
template <class T>
struct type_caster<jagged::TopK<T>> {
  NB_TYPE_CASTER(jagged::TopK<T>, const_name("TopK[") + make_caster<T>::Name + const_name("]"))

  static handle from_cpp(const Value& top, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return module_::import_("jagged._core").attr("TopK")(top.values, top.indices).release();
  }
};

// nanobind's own would turn an interrupt in __fspath__ into a TypeError.
template <>
struct type_caster<std::filesystem::path> {
  NB_TYPE_CASTER(std::filesystem::path, const_name("str | os.PathLike[str]"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    return jagged::python::try_reading(flags, cleanup, [&] {
      PyObject* encoded = nullptr;
      if (PyUnicode_FSConverter(source.ptr(), static_cast<void*>(&encoded)) == 0)
        throw python_error();
      value = steal<bytes>(encoded).c_str();
      return true;
    });
  }
};

// A sequence that is written in Python, such as a dataset, may be interrupted while it is read.
template <class Entry>
struct sequence_caster : list_caster<std::vector<Entry>, Entry> {
  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (PySequence_Check(source.ptr()) == 0 || isinstance<str>(source) ||
        isinstance<bytes>(source)) {
      return false;
    }
    return jagged::python::try_reading(flags, cleanup, [&] {
      const object entries = steal(PySequence_Fast(source.ptr(), "not a sequence"));
      if (!entries) throw python_error();
      return list_caster<std::vector<Entry>, Entry>::from_python(entries, flags, cleanup);
    });
  }
};
template <>
struct type_caster<std::vector<jagged::python::TensorLike>>
    : sequence_caster<jagged::python::TensorLike> {};
template <>
struct type_caster<std::vector<jagged::JaggedTensor>> : sequence_caster<jagged::JaggedTensor> {};
template <>
struct type_caster<std::vector<jagged::NestedTensor>> : sequence_caster<jagged::NestedTensor> {};
template <>
struct type_caster<std::vector<jagged::Dim>> : sequence_caster<jagged::Dim> {};
template <>
struct type_caster<jagged::Shape> : sequence_caster<jagged::SymInt> {};

}  // namespace nanobind::detail
