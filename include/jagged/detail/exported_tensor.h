#pragma once

#include <functional>
#include <optional>

#include "jagged/device.h"
#include "jagged/tensor.h"

namespace jagged::detail {
#pragma GCC visibility push(default)

// A tensor in another library's hands. On a GPU, that library's stream waits for ours when the
// export begins, and when it ends the memory is not reused until that stream is done with it.
class ExportedTensor {
 public:
  // Without a stream, the borrower answers for the order itself.
  ExportedTensor(Tensor tensor, std::optional<CudaStream> stream);
  ExportedTensor(const ExportedTensor&) = delete;
  ExportedTensor& operator=(const ExportedTensor&) = delete;
  ~ExportedTensor();

 private:
  Tensor tensor_;
  std::optional<CudaStream> stream_;
};

// Calls `body` with that GPU as CUDA's current one, which PyTorch demands before it lends a tensor.
void with_current_gpu(Device device, const std::function<void()>& body);

// For a library that waits for the GPU in its own way, and so would never hear of bad data. It
// throws what the current context's kernels have reported by now.
void throw_known_fault(Device device);

#pragma GCC visibility pop
}  // namespace jagged::detail
