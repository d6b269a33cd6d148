#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <initializer_list>
#include <sstream>
#include <string>
#include <utility>

#include "casters.h"
#include "devices.h"

// What the files of the binding share.
namespace jagged::python {

void bind_types(nb::module_& module);
void bind_nested_tensor(nb::module_& module);
void bind_dtypes(nb::module_& module);
void bind_indexing();
void bind_sizes(nb::module_& module);
void bind_context(nb::module_& module);
void bind_views(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_maxsim(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_losses(nb::module_& module);
void bind_random(nb::module_& module);
void bind_sequences(nb::module_& module);
void bind_nested_operations(nb::module_& module);
void bind_pickling();
void bind_safetensors(nb::module_& module);
void bind_tracing(nb::module_& module);
void bind_model_files(nb::module_& module);
void bind_arrow(nb::module_& module);
// These two work on what the others have bound.
void add_methods(nb::module_& module);
void explain_wrong_calls(nb::module_& module);

template <class T>
std::string printed(const T& value) {
  std::ostringstream stream;
  stream << value;
  return stream.str();
}

class ReleasedGil {
 public:
  ReleasedGil() {
    finish_conversions();
    thread_ = PyEval_SaveThread();
  }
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
  PyThreadState* thread_;
};
using WithoutGil = nb::call_guard<ReleasedGil>;

using OptionalDevice = std::optional<DeviceLike>;
using OptionalSize = std::optional<SymInt>;

inline std::optional<double> optional_real(const std::optional<Real>& number) {
  return number ? std::optional(**number) : std::nullopt;
}

inline std::optional<Tensor> optional_tensor(const std::optional<TensorLike>& array) {
  return array ? std::optional(**array) : std::nullopt;
}

inline std::optional<Tensor> optional_tensor(const std::optional<IndicesLike>& list) {
  return list ? std::optional(**list) : std::nullopt;
}

inline std::optional<int64_t> optional_integer(const std::optional<Integer>& number) {
  return number ? std::optional(number->value) : std::nullopt;
}

// One dimension, or several.
using DimsLike = std::variant<Dim, std::vector<Dim>>;

inline std::vector<int64_t> listed(const DimsLike& dims) {
  if (const auto* one = std::get_if<Dim>(&dims)) return {*one};
  return {std::get<1>(dims).begin(), std::get<1>(dims).end()};
}

// Whether x is a Tensor once it has lost this dimension.
inline bool is_batch_or_ragged(const JaggedTensor& x, int64_t dim) {
  if (dim < 0) dim += x.dim();
  return dim == 0 || dim == x.ragged_dim();
}

// What the library takes in place of an argument.
inline const Tensor& unwrapped(const TensorLike& array) { return *array; }
template <class Own>
Own unwrapped(const Own& x) {
  return x;
}

inline std::vector<Tensor> unwrapped(const std::vector<TensorLike>& arrays) {
  std::vector<Tensor> tensors;
  tensors.reserve(arrays.size());
  for (const TensorLike& array : arrays) tensors.push_back(*array);
  return tensors;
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

// The same, and for x as a NestedTensor, which must keep its depth.
template <class... Args, class Function, class... Extra>
void def_for_all(nb::module_& module, const char* name, Function function, const Extra&... extra) {
  def_for_both<Args...>(module, name, function, extra...);
  module.def(
      name, [=](const NestedTensor& x, Args... args) { return function(x, args...); }, nb::arg("x"),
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

inline Side side_named(const std::string& name) {
  return choose<Side>("side", name, {{"right", Side::right}, {"left", Side::left}});
}

template <class T>
nb::class_<T> class_of() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

// A reference that any thread may drop.
inline std::shared_ptr<PyObject> held_without_gil(nb::object object) {
  return {object.release().ptr(), [](PyObject* dead) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire held;
            Py_DECREF(dead);
          }};
}

inline BagMode bag_mode_named(const std::string& name) {
  return choose<BagMode>("mode", name,
                         {{"sum", BagMode::sum}, {"mean", BagMode::mean}, {"max", BagMode::max}});
}

}  // namespace jagged::python
