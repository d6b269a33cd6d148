#pragma once

#include <cuda_runtime_api.h>

namespace jagged::cuda {

// A context's use of a stream, during which that stream is sure to exist. CUDA cannot say whether a
// handle still is one, and crashes if it is not.
class Tenancy {
 public:
  explicit Tenancy(cudaStream_t stream);
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;
  ~Tenancy();

 private:
  cudaStream_t stream_;
};

}  // namespace jagged::cuda
