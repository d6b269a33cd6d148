// Arrow's PyCapsule interface, by which pyarrow, Polars and others hand over its C structs.

#include <jagged/interop/arrow.h>

#include <memory>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;
using detail::arrow::Owned;

template <class Struct>
constexpr const char* kCapsuleName = std::is_same_v<Struct, ArrowSchema>  ? "arrow_schema"
                                     : std::is_same_v<Struct, ArrowArray> ? "arrow_array"
                                                                          : "arrow_array_stream";

template <class Struct>
Struct* struct_in(const char* operation, nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName<Struct>) == 0) {
    throw nb::type_error((std::string(operation) + ": expected a capsule named '" +
                          kCapsuleName<Struct> + "', not " + nb::repr(capsule).c_str())
                             .c_str());
  }
  return static_cast<Struct*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Struct>));
}

// It releases the struct, unless a receiver has moved that out.
template <class Struct>
nb::capsule capsule_around(Owned<Struct> exported) {
  auto held = std::make_unique<Struct>();
  nb::capsule capsule(held.get(), kCapsuleName<Struct>, [](void* pointer) noexcept {
    const std::unique_ptr<Struct> memory(static_cast<Struct*>(pointer));
    const Owned<Struct> unclaimed(memory.get());
  });
  exported.move_to(held.release());
  return capsule;
}

ArrowColumn import_column(nb::handle data, const FromArrowOptions& options) {
  if (nb::hasattr(data, "__arrow_c_array__")) {
    const nb::object pair = data.attr("__arrow_c_array__")();
    Owned schema(struct_in<ArrowSchema>("from_arrow", pair[0]));
    Owned array(struct_in<ArrowArray>("from_arrow", pair[1]));
    const ReleasedGil released;
    return from_arrow(schema.get(), array.get(), options);
  }
  if (nb::hasattr(data, "__arrow_c_stream__")) {
    Owned stream(struct_in<ArrowArrayStream>("from_arrow", data.attr("__arrow_c_stream__")()));
    // The producer's threads may need the GIL to make the next chunk.
    const ReleasedGil released;
    return from_arrow(stream.get(), options);
  }
  throw nb::type_error(
      ("from_arrow: a " + std::string(nb::inst_name(data).c_str()) +
       " has neither __arrow_c_array__ nor __arrow_c_stream__; pass an array or a chunked array of "
       "pyarrow, or a Series of Polars")
          .c_str());
}

template <class T>
nb::capsule export_schema(const T& x) {
  Owned<ArrowSchema> schema;
  to_arrow(x, schema.get(), nullptr);
  return capsule_around(std::move(schema));
}

template <class T>
nb::tuple export_column(const T& x, nb::handle requested_schema) {
  ToArrowOptions options;
  if (!requested_schema.is_none()) {
    options.requested_schema = struct_in<ArrowSchema>("__arrow_c_array__", requested_schema);
  }
  Owned<ArrowSchema> schema;
  Owned<ArrowArray> array;
  {
    const ReleasedGil released;
    to_arrow(x, schema.get(), array.get(), options);
  }
  return nb::make_tuple(capsule_around(std::move(schema)), capsule_around(std::move(array)));
}

template <class T>
void def_arrow_protocol() {
  class_of<T>()
      .def("__arrow_c_schema__", export_schema<T>,
           nb::sig("def __arrow_c_schema__(self) -> object"))
      .def("__arrow_c_array__", export_column<T>, "requested_schema"_a = nb::none(),
           nb::sig("def __arrow_c_array__(self, requested_schema: object | None = None) -> "
                   "tuple[object, object]"));
}

}  // namespace

void bind_arrow(nb::module_& module) {
  module.def(
      "from_arrow",
      [](nb::handle data, std::optional<DType> dtype, const std::optional<ScalarLike>& fill_value,
         bool null_lists_as_empty, std::optional<std::string> column) {
        return import_column(data,
                             {.dtype = dtype,
                              .fill_value = fill_value ? std::optional(**fill_value) : std::nullopt,
                              .null_lists_as_empty = null_lists_as_empty,
                              .column = std::move(column)});
      },
      "data"_a.none(), nb::kw_only(), "dtype"_a = nb::none(), "fill_value"_a = nb::none(),
      "null_lists_as_empty"_a = false, "column"_a = nb::none(),
      "An Arrow column as a tensor, with a ragged dimension for each level of lists. Where it can, "
      "it shares the values, read-only. A null is an error unless an option replaces it.");
  def_arrow_protocol<Tensor>();
  def_arrow_protocol<JaggedTensor>();
  def_arrow_protocol<NestedTensor>();
}

}  // namespace jagged::python
