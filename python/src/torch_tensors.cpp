// Following what PyTorch does to a tensor that the library has borrowed.

#include <jagged/detail/watch.h>

#include "bindings.h"

namespace jagged::python {
namespace {

// If set, each PyTorch tensor whose version is read adds its id.
thread_local std::vector<uintptr_t>* polled_ids = nullptr;

}  // namespace

std::vector<uintptr_t> version_sources(const Function& function) {
  std::vector<uintptr_t> ids;
  polled_ids = &ids;
  const std::unique_ptr<void, void (*)(void*)> reset(&ids, [](void*) { polled_ids = nullptr; });
  detail::Frontend::poll_versions(function);
  return ids;
}

void follow_torch_tensor(const Tensor& imported, nb::handle array, nb::handle detached) {
  // Never freed, since the interpreter may be gone before the statics are.
  static const nb::handle version = PyUnicode_InternFromString("_version");
  static const nb::handle address = PyUnicode_InternFromString("data_ptr");
  const auto address_of = [](nb::handle x) { return nb::cast<uint64_t>(x.attr(address)()); };
  detail::set_relocator(
      imported,
      [=, first = address_of(detached),
       held = held_without_gil(nb::borrow(detached))](const Tensor& view) -> std::optional<Tensor> {
        const nb::handle tensor = held.get();
        if (address_of(tensor) == first) return std::nullopt;
        const auto bytes = static_cast<int64_t>(reinterpret_cast<uint64_t>(view.data()) - first);
        const int64_t offset =
            nb::cast<int64_t>(tensor.attr("storage_offset")()) + bytes / element_size(view.dtype());
        const std::vector<int64_t> strides(view.strides().begin(), view.strides().end());
        return import_array(tensor.attr("as_strided")(view.sizes(), strides, offset));
      });
  // A tensor that was made in inference mode has none.
  if (!nb::hasattr(array, version)) return;
  detail::set_version_source(imported, [=, held = held_without_gil(nb::borrow(array))] {
    const nb::gil_scoped_acquire gil;
    const nb::handle tensor = held.get();
    if (polled_ids != nullptr) polled_ids->push_back(reinterpret_cast<uintptr_t>(tensor.ptr()));
    // Assigning to .data, as Module.to does, changes the address and not the version.
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    return static_cast<int64_t>(address_of(tensor) * kOdd +
                                nb::cast<uint64_t>(tensor.attr(version)));
  });
}

}  // namespace jagged::python
