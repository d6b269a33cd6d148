#pragma once

#include "tests/support/backends.h"
#include "tests/support/gpu.h"

namespace jagged::test {

// Every kernel once, on exactly sized memory. This suite is small enough for compute-sanitizer.
class CudaKernels : public BackendTest {
 protected:
  void SetUp() override { start(GetParam(), exact_gpu_allocator); }
};

}  // namespace jagged::test
