#include "bindings.h"

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  using namespace jagged::python;

  const nb::exception<jagged::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<jagged::InvalidArgument> invalid(
      module, "InvalidArgument", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<jagged::OutOfMemory> out_of_memory(module, "OutOfMemory", error);
  const nb::exception<jagged::OutOfPages> out_of_pages(module, "OutOfPages", out_of_memory);
  const nb::exception<jagged::DeviceError> device_error(module, "DeviceError", error);
  const nb::exception<jagged::TraceError> trace_error(module, "TraceError", error);

  bind_dtypes(module);
  bind_types(module);
  bind_nested_tensor(module);
  bind_indexing();
  bind_sizes(module);
  bind_context(module);
  bind_views(module);
  bind_operations(module);
  bind_attention(module);
  bind_elementwise(module);
  bind_linear(module);
  bind_maxsim(module);
  bind_reductions(module);
  bind_losses(module);
  bind_random(module);
  bind_sequences(module);
  bind_nested_operations(module);
  bind_pickling();
  bind_safetensors(module);
  bind_tracing(module);
  bind_model_files(module);
  bind_arrow(module);

  add_methods(module);
  explain_wrong_calls(module);
}
