#include <nanobind/stl/pair.h>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using Hint = const std::optional<SymInt>&;

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.device().is_cuda()) {
    throw InvalidArgument("numpy: the tensor is on " + printed(tensor.device()) +
                          "; move it with to(x, 'cpu') first");
  }
  if (tensor.dtype() == DType::bfloat16) {
    throw InvalidArgument("numpy: NumPy has no bfloat16; convert with to() first");
  }
  return export_numpy(tensor);
}

// In any dtype and from any device.
nb::object readable(Tensor tensor) {
  {
    const ReleasedGil released;
    tensor = to(tensor, Device::cpu());
    if (is_floating_point(tensor.dtype())) tensor = to(tensor, DType::float32);
  }
  return to_numpy(tensor);
}

nb::object to_list(const Tensor& tensor) { return readable(tensor).attr("tolist")(); }

nb::object with_arrays(nb::handle x) {
  if (nb::isinstance<Tensor>(x)) return to_numpy(nb::cast<Tensor>(x));
  if (!nb::isinstance<nb::list>(x) && !nb::isinstance<nb::tuple>(x)) return nb::borrow(x);
  nb::list entries;
  for (const nb::handle entry : x) entries.append(with_arrays(entry));
  return nb::isinstance<nb::tuple>(x) ? nb::object(nb::tuple(entries)) : entries;
}

// Otherwise numpy.sum(x) would call x.sum with NumPy's keywords.
nb::object call_on_arrays(nb::handle /*self*/, nb::handle function, nb::handle /*types*/,
                          const nb::tuple& args, const nb::dict& kwargs) {
  const nb::dict options;
  for (const auto [name, value] : kwargs) options[name] = with_arrays(value);
  // Not the function itself, which would come back here for a Tensor in another kind of container.
  return nb::getattr(function, "_implementation", function)(*with_arrays(args), **options);
}

Tensor elements_of(const Tensor& x) { return x; }
Tensor elements_of(const JaggedTensor& x) { return contiguous(to(x, Device::cpu())).values(); }

template <class AnyTensor>
nb::object item(const AnyTensor& x) {
  if (x.numel() != 1) {
    throw InvalidArgument(
        "only a tensor of one element is a number, or true or false, but this has " +
        printed(x.numel()) + "; reduce it first");
  }
  return readable(elements_of(x)).attr("item")();
}

template <class T>
std::string device_of(const T& x) {
  return printed(x.device());
}

// Copies, which the caller may write to. A trace must know where a list came from, and copies it
// only if it is returned.
template <class Batch>
void def_lengths(nb::class_<Batch>& type) {
  const auto own = [](const Tensor& list) { return is_tracing() ? list : clone(list); };
  type.def("offsets", [=](const Batch& x) { return own(x.offsets()); })
      .def("lengths", [=](const Batch& x) { return own(x.lengths()); })
      .def(
          "min_seqlen", [](const Batch& x) { return x.min_seqlen(); },
          nb::sig("def min_seqlen(self) -> int"))
      .def(
          "max_seqlen", [](const Batch& x) { return x.max_seqlen(); },
          nb::sig("def max_seqlen(self) -> int"))
      .def("nested_int", &Batch::nested_int);
}

template <class AnyTensor>
void def_shape_and_elements(nb::class_<AnyTensor>& type) {
  using Sizes = nb::typed<nb::tuple, SymInt, nb::ellipsis>;
  type.def_prop_ro("dtype", &AnyTensor::dtype)
      .def_prop_ro("device", &device_of<AnyTensor>)
      .def_prop_ro("shape",
                   [](const AnyTensor& x) { return Sizes(nb::tuple(nb::cast(x.sizes()))); })
      .def("dim", &AnyTensor::dim)
      .def("size", &AnyTensor::size, "dim"_a)
      .def(
          "__format__",
          [](const AnyTensor& x, const nb::str& spec) {
            // A trace has no element to show.
            const bool is_number = nb::len(spec) > 0 || (!is_tracing() && x.numel() == 1);
            return nb::str((is_number ? item(x) : nb::cast(printed(x))).attr("__format__")(spec));
          },
          nb::sig("def __format__(self, spec: str, /) -> str"))
      .def(
          "numel", [](const AnyTensor& x) { return x.numel(); }, nb::sig("def numel(self) -> int"))
      .def("is_contiguous", &AnyTensor::is_contiguous)
      .def("__repr__", &printed<AnyTensor>)
      .def("item", &item<AnyTensor>, nb::sig("def item(self) -> typing.Any"))
      .def("__bool__", [](const AnyTensor& x) { return nb::bool_(item(x)); })
      .def("__int__", [](const AnyTensor& x) { return nb::int_(item(x)); })
      .def("__float__", [](const AnyTensor& x) { return nb::float_(item(x)); })
      .def("__len__", [](const AnyTensor& x) { return x.size(0).value(); })
      .def("__iter__", [](nb::handle_t<AnyTensor> x) {
        const nb::module_ builtins = nb::module_::import_("builtins");
        return nb::typed<nb::iterator, Tensor>(nb::iter(
            builtins.attr("map")(x.attr("__getitem__"), builtins.attr("range")(nb::len(x)))));
      });
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> type(module, "Tensor",
                          "A dense strided view. Tensor(array) shares the array's memory.");
  def_shape_and_elements(type);
  type.def(
          "__init__", [](Tensor* self, const TensorLike& array) { new (self) Tensor(*array); },
          "array"_a)
      .def("strides",
           [](const Tensor& x) { return std::vector(x.strides().begin(), x.strides().end()); })
      .def("is_writable", &Tensor::is_writable)
      .def("__dlpack__", &export_capsule,
           nb::sig("def __dlpack__(self, **options: object) -> typing.Any"))
      .def("__dlpack_device__", [](const Tensor& x) { return dlpack_device(x.device()); })
      .def("numpy", &to_numpy, nb::sig("def numpy(self) -> NDArray[typing.Any]"),
           "A NumPy array over the same memory.")
      .def(
          "__array__",
          [](const Tensor& x, const nb::object& dtype, const nb::object& copy) {
            return nb::module_::import_("numpy").attr("asarray")(to_numpy(x), dtype,
                                                                 "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: object = None, copy: bool | None = None) -> "
                  "NDArray[typing.Any]"))
      .def("__index__",
           [](const Tensor& x) {
             if (x.numel() != 1 || is_floating_point(x.dtype()) || x.dtype() == DType::boolean) {
               throw nb::type_error("only a tensor of one integer is an index");
             }
             return nb::int_(item(x));
           })
      .def("__array_function__", &call_on_arrays,
           nb::sig("def __array_function__(self, function: object, types: object, args: object, "
                   "kwargs: object, /) -> object"))
      .def("tolist", &to_list, nb::sig("def tolist(self) -> typing.Any"));
}

void bind_ragged(nb::module_& module) {
  nb::class_<Ragged> type(module, "Ragged",
                          "Where the sequences of a batch lie in a buffer of tokens.");
  def_lengths(type);
  type.def_static(
          "from_lengths",
          [](const IndicesLike& lengths, Hint min, Hint max, Hint bound) {
            return Ragged::from_lengths(*lengths, {min, max, bound});
          },
          "lengths"_a, nb::kw_only(), "min_seqlen"_a = nb::none(), "max_seqlen"_a = nb::none(),
          "length_bound"_a = nb::none())
      .def_static(
          "from_offsets",
          [](const IndicesLike& offsets, const std::optional<IndicesLike>& lengths, Hint min,
             Hint max, Hint bound) {
            return lengths ? Ragged::from_offsets(*offsets, **lengths, {min, max, bound})
                           : Ragged::from_offsets(*offsets, RaggedOptions{min, max, bound});
          },
          "offsets"_a, "lengths"_a = nb::none(), nb::kw_only(), "min_seqlen"_a = nb::none(),
          "max_seqlen"_a = nb::none(), "length_bound"_a = nb::none())
      .def_prop_ro("device", &device_of<Ragged>)
      .def(
          "batch_size", [](const Ragged& x) { return x.batch_size(); },
          nb::sig("def batch_size(self) -> int"))
      .def(
          "num_tokens", [](const Ragged& x) { return x.num_tokens(); },
          nb::sig("def num_tokens(self) -> int"))
      .def("is_packed", &Ragged::is_packed)
      .def("packed", &Ragged::packed)
      .def("__repr__", &printed<Ragged>);
}

void bind_jagged_tensor(nb::module_& module) {
  nb::class_<JaggedTensor> type(module, "JaggedTensor",
                                "A batch [B, j, ...] over values [tokens, ...], which it shares.");
  def_lengths(type);
  def_shape_and_elements(type);
  type.def(
          "__init__",
          [](JaggedTensor* self, const TensorLike& values, const Ragged& ragged, Dim ragged_dim) {
            new (self) JaggedTensor(*values, ragged, ragged_dim);
          },
          "values"_a, "ragged"_a, "ragged_dim"_a = 1)
      .def("values", &JaggedTensor::values)
      .def("ragged", &JaggedTensor::ragged)
      .def("ragged_dim", &JaggedTensor::ragged_dim)
      .def("has_holes", &JaggedTensor::has_holes);
}

}  // namespace

void bind_types(nb::module_& module) {
  nb::class_<NestedInt>(module, "NestedInt",
                        "The size of a ragged dimension: equal for equal lengths.")
      .def(
          "__eq__", [](const NestedInt& a, const NestedInt& b) { return a == b; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", &NestedInt::id)
      .def("id", &NestedInt::id)
      .def("__repr__", &printed<NestedInt>);

  bind_tensor(module);
  bind_ragged(module);
  bind_jagged_tensor(module);
  module.def(
      "_call_detaching",
      [](nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
        const DetachingScope scope;
        return function(*args, **kwargs);
      },
      nb::sig("def _call_detaching(function: object, args: object, kwargs: object, /) -> object"));
}

}  // namespace jagged::python
