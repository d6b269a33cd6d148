#include "arrays.h"

#include <jagged/detail/dtype_lookup.h>
#include <jagged/detail/exported_tensor.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <memory>
#include <string>

#include "bindings.h"
#include "devices.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using detail::ExportedTensor;

std::string text(nb::handle object) { return nb::str(object).c_str(); }

[[noreturn]] void reject_array(nb::handle object, const std::string& reason = "") {
  static const AttributeName dtype("dtype");
  const std::string kind =
      dtype.is_defined_for(object) ? text(object.attr("dtype")) : text(object.type());
  throw InvalidArgument("cannot share an array of " + kind + reason +
                        "; it must be dense, aligned, in native byte order, and of " +
                        detail::list_dtypes());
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
  const std::optional<DType> dtype = detail::from_dlpack_dtype(array.dtype());
  if (!dtype) reject_array(object);
  // The deleter holds the array, whose own destructor takes the GIL.
  Tensor tensor = Tensor::borrow(
      array.data(), *dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
      {.strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()},
       .deleter = [array] {},
       .device = device});
  // Only the current stream has waited for the producer. This makes any other wait too.
  record_write(tensor);
  return tensor;
}

Tensor borrow_capsule(nb::handle object, nb::handle capsule) {
  if (nb::ndarray<> writable; nb::try_cast(capsule, writable, false))
    return borrow(object, writable);
  if (nb::ndarray<nb::ro> fixed; nb::try_cast(capsule, fixed, false)) return borrow(object, fixed);
  reject_array(object);
}

thread_local int detaching_scopes = 0;

bool is_torch_tensor(nb::handle object) {
  static const AttributeName is_nested("is_nested");
  return is_nested.is_defined_for(object);
}

bool has_tangent(nb::handle tensor) {
  // Never freed, since the interpreter may be gone before the statics are.
  static const nb::handle unpack_dual =
      nb::object(nb::module_::import_("torch.autograd.forward_ad").attr("unpack_dual")).release();
  return !unpack_dual(tensor).attr("tangent").is_none();
}

// Deals with what DLPack cannot say of an array.
nb::object exportable(nb::handle object) {
  if (static const AttributeName mask("harden_mask"); mask.is_defined_for(object)) {
    throw InvalidArgument("DLPack would lose this array's mask; call filled() first");
  }
  if (!is_torch_tensor(object)) return nb::borrow(object);
  if (object.attr("is_nested").is(Py_True)) {
    throw InvalidArgument("a torch.nested tensor is not a dense array; use from_torch_nested");
  }
  if (object.attr("is_neg")().is(Py_True)) {
    throw InvalidArgument("DLPack would lose this tensor's sign; call resolve_neg() first");
  }
  check_no_gradient_is_lost(object);
  // A handle of our own keeps the memory if the tensor's `data` is assigned to, as Module.to does.
  return object.attr("detach")();
}

template <class... Options>
nb::object call_dlpack(nb::handle array, const Options&... options) {
  const nb::object dlpack = array.attr("__dlpack__");
  try {
    return dlpack("max_version"_a = nb::make_tuple(1, 0), Options(options)...);
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_BufferError)) reject_array(array, " (" + text(error.value()) + ")");
    // Producers older than DLPack 1.0 do not know max_version.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return dlpack(Options(options)...);
}

// nanobind would ask for it too, but would not tell a GPU array's producer which stream must wait,
// and would answer any exception, even KeyboardInterrupt, by trying another way.
nb::object capsule_of(nb::handle array) {
  static const AttributeName locate("__dlpack_device__");
  if (!locate.is_defined_for(array)) return call_dlpack(array);
  const nb::object dl_device = array.attr("__dlpack_device__")();
  if (!nb::int_(dl_device[0]).equal(nb::int_(nb::device::cuda::value))) return call_dlpack(array);

  const Device device = Device::cuda(nb::cast<int>(dl_device[1]));
  const CudaStream stream = current_stream(device);
  const uintptr_t handle = stream == nullptr ? 1 : handle_of(stream);
  nb::object capsule;
  detail::with_current_gpu(device, [&] { capsule = call_dlpack(array, "stream"_a = handle); });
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

// Lengths and indices come in any integer type, and kernels read two.
Tensor import_integers(nb::handle array) {
  static const AttributeName dtype("dtype");
  nb::object source = nb::borrow(array);
  if (dtype.is_defined_for(array) && !as_foreign_dtype(array.attr("dtype")) &&
      text(array.attr("dtype")).find("uint") != std::string::npos) {
    const nb::object host = is_torch_tensor(array) ? array.attr("cpu")() : source;
    source = nb::module_::import_("numpy").attr("from_dlpack")(host).attr("astype")("int64");
    if (nb::bool_((source.attr("__lt__")(0)).attr("any")())) {
      throw InvalidArgument("an unsigned integer of the list does not fit in i64");
    }
  }
  const Tensor list = import_array(source);
  return detail::traits_of(list.dtype()).is_storage_only ? to(list, DType::int64) : list;
}

[[noreturn]] void reject_entry(size_t index, nb::handle entry, const char* wanted) {
  throw InvalidArgument("entry " + std::to_string(index) + " of the list is " +
                        nb::repr(entry).c_str() + ", not " + wanted);
}

template <class... Flags, class Pointer>
nb::object share(const Tensor& tensor, Pointer data, nb::handle owner) {
  std::vector<size_t> shape;
  for (const SymInt& size : tensor.sizes()) shape.push_back(size.value());
  const auto [type, index] = dlpack_device(tensor.device());
  return nb::ndarray<nb::array_api, Flags...>(
             data, shape.size(), shape.data(), owner, tensor.strides().data(),
             detail::to_dlpack_dtype<nb::dlpack::dtype>(tensor.dtype()), type, index)
      .cast();
}

// An object with __dlpack__ that says whether the memory is read-only.
nb::object lend(const Tensor& tensor, std::optional<CudaStream> stream) {
  auto exported = std::make_unique<ExportedTensor>(tensor, stream);
  const nb::capsule owner(exported.release(),
                          [](void* ended) noexcept { delete static_cast<ExportedTensor*>(ended); });
  return tensor.is_writable() ? share<>(tensor, tensor.mutable_data(), owner)
                              : share<nb::ro>(tensor, tensor.data(), owner);
}

}  // namespace

bool is_array(nb::handle object) {
  static const AttributeName dlpack("__dlpack__");
  return dlpack.is_defined_for(object);
}

DetachingScope::DetachingScope() { ++detaching_scopes; }
DetachingScope::~DetachingScope() { --detaching_scopes; }

void check_no_gradient_is_lost(nb::handle object) {
  if (!is_torch_tensor(object)) return;
  if (has_tangent(object)) {
    throw InvalidArgument(
        "the tensor has a tangent, which would be lost: jagged has no forward-mode "
        "differentiation. Use jagged.vjp, or detach() the tensor");
  }
  if (detaching_scopes > 0 || !object.attr("requires_grad").is(Py_True)) return;
  if (!nb::module_::import_("torch").attr("is_grad_enabled")().is(Py_True)) return;
  throw InvalidArgument(
      "the tensor requires grad, but PyTorch's autograd cannot see through jagged, so it would get "
      "no gradient. For inference, use torch.no_grad(), torch.inference_mode() or detach(); for "
      "training, use jagged.torch or jagged.value_and_grad");
}

Tensor import_array(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  const nb::object source = exportable(object);
  Tensor tensor = borrow_capsule(object, capsule_of(source));
  if (is_torch_tensor(object)) follow_torch_tensor(tensor, object, source);
  return tensor;
}

Tensor import_indices(nb::handle object) {
  if (is_array(object)) return import_integers(object);
  const nb::list entries(object);
  Shape list(entries.size());
  for (size_t i = 0; i < list.size(); ++i) {
    const nb::object entry = entries[i];
    if (nb::isinstance<nb::bool_>(entry) || !nb::try_cast(entry, list[i]) || list[i].is_nested()) {
      reject_entry(i, entry, "a 64-bit integer");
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
  const nb::object dl_device = take("dl_device");
  const Device device = dl_device.is_none() ? tensor.device()
                                            : device_from(nb::cast<int>(nb::int_(dl_device[0])),
                                                          nb::cast<int>(dl_device[1]));
  if (device != tensor.device()) {
    if (copy.is(Py_False)) throw nb::buffer_error("__dlpack__: another device needs a copy");
    tensor = to(tensor, device);
  } else if (copy.is(Py_True) || !tensor.is_writable()) {
    // PyTorch ignores DLPack's read-only flag, and a write to a read-only map ends the process.
    if (copy.is(Py_False)) {
      throw nb::buffer_error(
          "__dlpack__: the tensor is read-only, which not every receiver respects; allow a copy, "
          "or share it through numpy()");
    }
    tensor = clone(tensor);
  }
  return lend(tensor, consumer_stream(take("stream"))).attr("__dlpack__")(**options);
}

nb::object export_numpy(const Tensor& tensor) {
  return nb::module_::import_("numpy").attr("from_dlpack")(lend(tensor, std::nullopt));
}

}  // namespace jagged::python
