#include "arrays.h"

#include <jagged/detail/loan.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "bindings.h"
#include "devices.h"

namespace jagged::python {
namespace {

struct DlpackType {
  DType ours;
  nb::dlpack::dtype_code code;

  nb::dlpack::dtype theirs() const {
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * element_size(ours)), 1};
  }
};

using namespace nb::literals;
using detail::Loan;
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
      "; it must be dense, aligned, in native byte order, and of float32, float16, "
      "bfloat16, int32, int64 or bool");
}

Device device_from(int type, int index) {
  if (type == nb::device::cpu::value) return Device::cpu();
  if (type == nb::device::cuda::value) return Device::cuda(index);
  throw InvalidArgument("cannot share an array on a device of DLPack type " + std::to_string(type) +
                        "; it must be on the CPU or on a CUDA GPU");
}

template <class Array>
Tensor borrow(nb::handle object, const Array& array) {
  const Device device = device_from(array.device_type(), array.device_id());
  const auto* type = std::ranges::find(kTypes, array.dtype(), &DlpackType::theirs);
  if (type == kTypes.end()) reject_dtype(object);
  // The deleter holds the array, whose own destructor takes the GIL.
  Tensor tensor = Tensor::borrow(
      array.data(), type->ours, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
      {.strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()},
       .deleter = [array] {},
       .device = device});
  // Only the current stream has waited for the producer. This makes any other wait too.
  record_write(tensor);
  follow_version(tensor, object);
  return tensor;
}

// What nanobind can import. It would not tell a GPU array's producer which stream must wait.
nb::object importable(nb::handle object) {
  const nb::object locate = nb::getattr(object, "__dlpack_device__", nb::none());
  if (locate.is_none()) return nb::borrow(object);
  const nb::object place = locate();
  if (!nb::int_(place[0]).equal(nb::int_(nb::device::cuda::value))) return nb::borrow(object);

  const Device device = Device::cuda(nb::cast<int>(place[1]));
  const CudaStream stream = current_stream(device);
  const uintptr_t handle = stream == nullptr ? 1 : handle_of(stream);
  const bool tracked = nb::getattr(object, "requires_grad", nb::none()).is(Py_True);
  const nb::object dlpack =
      (tracked ? object.attr("detach")() : nb::borrow(object)).attr("__dlpack__");
  nb::object capsule;
  detail::with_current_gpu(device, [&] {
    try {
      capsule = dlpack("stream"_a = handle, "max_version"_a = nb::make_tuple(1, 0));
    } catch (const nb::python_error& error) {
      // Producers older than DLPack 1.0 do not know max_version.
      if (!error.matches(PyExc_TypeError)) throw;
      capsule = dlpack("stream"_a = handle);
    }
  });
  return capsule;
}

// By DLPack's rules: None is the default stream, and -1 asks for no ordering.
std::optional<CudaStream> consumer_stream(nb::handle stream) {
  if (stream.is_none()) return CudaStream{};
  intptr_t handle = 0;
  if (!nb::try_cast(stream, handle) || handle < -1) {
    throw InvalidArgument("__dlpack__: stream must be a CUDA stream's handle, not " + text(stream));
  }
  return handle == -1 ? std::nullopt : std::optional(stream_from(handle));
}

template <class... Flags, class Pointer>
nb::object share(const Tensor& tensor, Pointer data, nb::handle owner) {
  std::vector<size_t> shape;
  for (const SymInt& size : tensor.sizes()) shape.push_back(size.value());
  const auto [type, index] = dlpack_device(tensor.device());
  return nb::ndarray<nb::array_api, Flags...>(
             data, shape.size(), shape.data(), owner, tensor.strides().data(),
             std::ranges::find(kTypes, tensor.dtype(), &DlpackType::ours)->theirs(), type, index)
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
  const nb::object source = importable(object);
  if (nb::ndarray<> writable; nb::try_cast(source, writable, false))
    return borrow(object, writable);
  if (nb::ndarray<nb::ro> fixed; nb::try_cast(source, fixed, false)) return borrow(object, fixed);
  reject_dtype(object);
}

Tensor import_indices(nb::handle object) {
  if (is_array(object)) return import_array(object);
  const nb::list entries(object);
  Shape list(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    if (nb::isinstance<nb::bool_>(entries[i]) || !nb::try_cast(entries[i], list[i]) ||
        list[i].is_nested()) {
      throw InvalidArgument("entry " + std::to_string(i) + " of the list is " +
                            nb::repr(entries[i]).c_str() + ", not a 64-bit integer");
    }
  }
  return Indices(list).tensor();
}

std::pair<int, int> dlpack_device(Device device) {
  if (device.is_cuda()) return {nb::device::cuda::value, device.index()};
  return {nb::device::cpu::value, 0};
}

nb::object export_capsule(Tensor tensor, const nb::kwargs& options) {
  const auto take = [&](const char* name) { return options.attr("pop")(name, nb::none()); };
  const nb::object copy = take("copy");
  const nb::object place = take("dl_device");
  const Device device =
      place.is_none() ? tensor.device()
                      : device_from(nb::cast<int>(nb::int_(place[0])), nb::cast<int>(place[1]));
  if (device != tensor.device()) {
    if (copy.is(Py_False)) throw nb::buffer_error("__dlpack__: another device needs a copy");
    tensor = to(tensor, device);
  } else if (copy.is(Py_True)) {
    tensor = clone(tensor);
  }

  auto loan = std::make_unique<Loan>(tensor, consumer_stream(take("stream")));
  const nb::capsule owner(loan.release(),
                          [](void* ended) noexcept { delete static_cast<Loan*>(ended); });
  const nb::object array = tensor.is_writable() ? share<>(tensor, tensor.mutable_data(), owner)
                                                : share<nb::ro>(tensor, tensor.data(), owner);
  return array.attr("__dlpack__")(**options);
}

}  // namespace jagged::python
