#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>

// Memory shared with other Python libraries, through DLPack. These need the GIL.
namespace jagged::python {

namespace nb = nanobind;

bool is_array(nb::handle object);

// A Tensor over the array's memory, which it keeps alive.
Tensor import_array(nb::handle object);

// The same, or a copy of a Python sequence of integers.
Tensor import_indices(nb::handle object);

// An object with __dlpack__ over the tensor's memory.
nb::object export_array(const Tensor& tensor);

}  // namespace jagged::python
