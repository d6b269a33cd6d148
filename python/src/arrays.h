#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>

#include <utility>

// Memory shared with other Python libraries, through DLPack. These need the GIL.
namespace jagged::python {

namespace nb = nanobind;

bool is_array(nb::handle object);

// A Tensor over the array's memory, which it keeps alive. On a GPU, the current stream waits for
// the array's producer.
Tensor import_array(nb::handle object);

// The same, or a copy on the CPU of a Python sequence of integers.
Tensor import_indices(nb::handle object);

// Lets programs see PyTorch's writes to the array that `imported` was just made from.
void follow_version(const Tensor& imported, nb::handle array);

// The two methods of DLPack.
std::pair<int, int> dlpack_device(Device device);
nb::object export_capsule(Tensor tensor, const nb::kwargs& options);

}  // namespace jagged::python
