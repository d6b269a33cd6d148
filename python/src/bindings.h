#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <exception>
#include <initializer_list>
#include <sstream>
#include <string>
#include <utility>

#include "arrays.h"
#include "devices.h"

// What the files of the binding share: how arguments cross from Python.
namespace jagged::python {

void bind_types(nb::module_& module);
void bind_sizes(nb::module_& module);
void bind_context(nb::module_& module);
void bind_views(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_sequences(nb::module_& module);
void bind_safetensors(nb::module_& module);
void bind_tracing(nb::module_& module);

// A SymInt that is neither a plain integer nor a nested int.
struct SymbolicSize {
  SymInt size;
};

template <class T>
std::string printed(const T& value) {
  std::ostringstream stream;
  stream << value;
  return stream.str();
}

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // The interpreter is exiting and ends this daemon thread by unwinding it, which would abort
      // the process at the first destructor. The thread waits for the exit instead.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};
using WithoutGil = nb::call_guard<ReleasedGil>;

// An argument that became a Tensor while the GIL was held. A caster cannot throw, so it keeps the
// reason for a failure, and the call throws it.
template <bool kTakesLists>
struct Imported {
  const Tensor& operator*() const {
    if (error) std::rethrow_exception(error);
    return tensor;
  }

  Tensor tensor;
  std::exception_ptr error;
};
using TensorLike = Imported<false>;
using IndicesLike = Imported<true>;
using OptionalDevice = std::optional<DeviceLike>;
using OptionalSize = std::optional<SymInt>;
using Number = std::variant<int64_t, bool, double>;

inline Scalar scalar(const Number& number) {
  return std::visit([](auto value) { return Scalar(value); }, number);
}

inline std::optional<Tensor> optional_tensor(const std::optional<TensorLike>& array) {
  return array ? std::optional(**array) : std::nullopt;
}

// Defines function(x, args...) for x as a JaggedTensor and as any dense array.
template <class... Args, class Function, class... Extra>
void def_for_both(nb::module_& module, const char* name, Function function, const Extra&... extra) {
  module.def(
      name, [=](const JaggedTensor& x, Args... args) { return function(x, args...); }, nb::arg("x"),
      extra..., WithoutGil());
  module.def(
      name, [=](const TensorLike& x, Args... args) { return function(*x, args...); }, nb::arg("x"),
      extra..., WithoutGil());
}

// The value of an option that Python spells as a string.
template <class Enum>
Enum choose(const char* option, const std::string& name,
            std::initializer_list<std::pair<const char*, Enum>> choices) {
  std::string names;
  for (const auto& [spelling, value] : choices) {
    if (name == spelling) return value;
    names += std::string(names.empty() ? "'" : " or '") + spelling + "'";
  }
  throw InvalidArgument(std::string(option) + " must be " + names + ", not '" + name + "'");
}

}  // namespace jagged::python

namespace nanobind::detail {

template <bool kTakesLists>
struct type_caster<jagged::python::Imported<kTakesLists>> {
  NB_TYPE_CASTER(jagged::python::Imported<kTakesLists>,
                 const_name<kTakesLists>("_TensorLike | collections.abc.Sequence[int]",
                                         "_TensorLike"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    using namespace jagged::python;
    if (!is_array(source) && !(kTakesLists && PySequence_Check(source.ptr()) != 0)) return false;
    try {
      value.tensor = kTakesLists ? import_indices(source) : import_array(source);
      value.error = nullptr;
    } catch (...) {
      value.error = std::current_exception();
    }
    return true;
  }
};

template <>
struct type_caster<jagged::SymInt> {
  NB_TYPE_CASTER(jagged::SymInt, const_name("int | ") + make_caster<jagged::NestedInt>::Name)

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (const jagged::NestedInt* nested = nullptr; !source.is_none() && try_cast(source, nested)) {
      value = *nested;
      return true;
    }
    if (isinstance<jagged::python::SymbolicSize>(source)) {
      value = inst_ptr<jagged::python::SymbolicSize>(source)->size;
      return true;
    }
    int64_t integer = 0;
    if (!try_cast(source, integer)) return false;
    value = integer;
    return true;
  }

  static handle from_cpp(const jagged::SymInt& size, rv_policy /*policy*/, cleanup_list* cleanup) {
    if (size.is_symbolic()) return cast(jagged::python::SymbolicSize{size}).release();
    return size.is_nested() ? make_caster<jagged::NestedInt>::from_cpp(size.nested_int(),
                                                                       rv_policy::move, cleanup)
                            : PyLong_FromLongLong(size.value());
  }
};

}  // namespace nanobind::detail
