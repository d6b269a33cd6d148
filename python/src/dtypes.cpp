// DType, and other libraries' dtypes in its place.

#include "bindings.h"
#include "protocols.h"

namespace jagged::python {
namespace {

std::string foreign_dtype_name(nb::handle object) {
  const std::string_view type = Py_TYPE(object.ptr())->tp_name;
  if (type == "torch.dtype") return nb::str(nb::str(object).attr("removeprefix")("torch.")).c_str();
  if (!object.is_type() && !type.starts_with("numpy.dtype")) return "";
  return nb::str(nb::module_::import_("numpy").attr("dtype")(object).attr("name")).c_str();
}

}  // namespace

std::optional<DType> as_foreign_dtype(nb::handle object) {
  const std::string name = foreign_dtype_name(object);
  for (const detail::DTypeTraits& traits : detail::kDTypes) {
    if (name == (traits.dtype == DType::boolean ? "bool" : traits.name)) return traits.dtype;
  }
  return std::nullopt;
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> type(module, "DType",
                        "PyTorch's and NumPy's dtypes serve as these, and equal them.");
  for (const detail::DTypeTraits& traits : detail::kDTypes) type.value(traits.name, traits.dtype);
  type.def(
      "__eq__",
      [](DType a, DType b) {
        finish_conversions();
        return a == b;
      },
      nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"));
}

}  // namespace jagged::python
