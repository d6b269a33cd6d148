#include "arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <string>

namespace jagged::python {
namespace {

struct DlpackType {
  DType ours;
  nb::dlpack::dtype_code code;

  nb::dlpack::dtype theirs() const {
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * element_size(ours)), 1};
  }
};

using Code = nb::dlpack::dtype_code;
constexpr std::array<DlpackType, 6> kTypes = {{{DType::float32, Code::Float},
                                               {DType::float16, Code::Float},
                                               {DType::bfloat16, Code::Bfloat},
                                               {DType::int32, Code::Int},
                                               {DType::int64, Code::Int},
                                               {DType::boolean, Code::Bool}}};

std::string text(nb::handle object) { return nb::str(object).c_str(); }

[[noreturn]] void reject_dtype(nb::handle object) {
  throw InvalidArgument(
      "cannot share an array of " + text(nb::getattr(object, "dtype", object.type())) +
      "; it must be dense, in CPU memory, aligned, in native byte order, and of float32, float16, "
      "bfloat16, int32, int64 or bool");
}

template <class Array>
Tensor borrow(nb::handle object, const Array& array) {
  if (array.device_type() != nb::device::cpu::value) {
    throw InvalidArgument("cannot share an array that is not on the CPU");
  }
  const auto* type = std::ranges::find(kTypes, array.dtype(), &DlpackType::theirs);
  if (type == kTypes.end()) reject_dtype(object);
  // The deleter holds the array, whose own destructor takes the GIL.
  return Tensor::borrow(
      array.data(), type->ours, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
      {.strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()}, .deleter = [array] {}});
}

template <class... Flags, class Pointer>
nb::object share(const Tensor& tensor, Pointer data) {
  std::vector<size_t> shape;
  for (const SymInt& size : tensor.sizes()) shape.push_back(size.value());
  return nb::ndarray<nb::array_api, Flags...>(
             data, shape.size(), shape.data(), nb::cast(tensor, nb::rv_policy::copy),
             tensor.strides().data(),
             std::ranges::find(kTypes, tensor.dtype(), &DlpackType::ours)->theirs(),
             nb::device::cpu::value)
      .cast();
}

}  // namespace

bool is_array(nb::handle object) { return nb::hasattr(object, "__dlpack__"); }

Tensor import_array(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::getattr(object, "is_nested", nb::none()).is(Py_True)) {
    throw InvalidArgument("a torch.nested tensor is not a dense array; use from_torch_nested");
  }
  if (nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(Py_True)) {
    throw InvalidArgument("DLPack would lose this tensor's sign; call resolve_neg() first");
  }
  if (nb::ndarray<> writable; nb::try_cast(object, writable, false))
    return borrow(object, writable);
  if (nb::ndarray<nb::ro> fixed; nb::try_cast(object, fixed, false)) return borrow(object, fixed);
  reject_dtype(object);
}

Tensor import_indices(nb::handle object) {
  if (is_array(object)) return import_array(object);
  const nb::list entries(object);
  Tensor list = empty({entries.size()}, DType::int64);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!nb::try_cast(entries[i], list.mutable_data<int64_t>()[i])) {
      throw InvalidArgument("entry " + std::to_string(i) + " of the list is " +
                            nb::repr(entries[i]).c_str() + ", not a 64-bit integer");
    }
  }
  return list;
}

nb::object export_array(const Tensor& tensor) {
  return tensor.is_writable() ? share<>(tensor, tensor.mutable_data())
                              : share<nb::ro>(tensor, tensor.data());
}

}  // namespace jagged::python
