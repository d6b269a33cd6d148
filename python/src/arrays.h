#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>

#include <utility>

// Memory shared with other Python libraries, through DLPack. These need the GIL.
namespace jagged::python {

namespace nb = nanobind;

// Whether its class has __dlpack__. This runs no Python code.
bool is_array(nb::handle object);

// Throws for a PyTorch tensor that autograd is following, since it cannot follow it in here.
void check_no_gradient_is_lost(nb::handle object);

// While one lives, this thread takes such tensors: no gradient is expected of what it does.
class DetachingScope {
 public:
  DetachingScope();
  DetachingScope(const DetachingScope&) = delete;
  DetachingScope& operator=(const DetachingScope&) = delete;
  ~DetachingScope();
};

// A Tensor over the array's memory, which it keeps alive. On a GPU, the current stream waits for
// the array's producer.
Tensor import_array(nb::handle object);

// The same, or a copy on the CPU of a Python sequence of integers.
Tensor import_indices(nb::handle object);

// Lets the library see PyTorch write to, or move, the array that `imported` was just made from.
void follow_torch_tensor(const Tensor& imported, nb::handle array, nb::handle detached);

// The ids of the tensors that the function's traces follow in that way.
std::vector<uintptr_t> version_sources(const Function& function);

// The two methods of DLPack.
std::pair<int, int> dlpack_device(Device device);
nb::object export_capsule(Tensor tensor, const nb::kwargs& options);

// A NumPy array over a CPU tensor's memory, which is read-only if the tensor is.
nb::object export_numpy(const Tensor& tensor);

}  // namespace jagged::python
