#pragma once

#include "jagged/device.h"
#include "jagged/tensor.h"

// For running kernels of your own beside the library's. It orders its own operations across
// streams, and needs to be told only of yours.
namespace jagged {
#pragma GCC visibility push(default)

// The stream on which this thread's operations on a GPU run.
CudaStream current_stream(Device device);

// Each counts as an operation on the current stream that reads, or writes, x. Call it before your
// kernel, so that the stream waits for other streams' work on x, and again after it, so that they
// wait for yours and x's memory is not reused under it. On any device, record_write also
// tells the programs that captured x.
void record_read(const Tensor& x);
void record_write(const Tensor& x);

#pragma GCC visibility pop
}  // namespace jagged
