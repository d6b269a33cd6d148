// Stands in for cublas.cpp in a build without cuBLAS's header.

#include "jagged/error.h"
#include "kernels/cuda/matmul/cublas.h"

namespace jagged::kernels::cuda {

bool multiply_with_cublas(const ProductSeries& /*series*/, Resources& /*resources*/) {
  throw DeviceError("jagged was built without cuBLAS; configure it with JAGGED_CUBLAS=ON");
}

}  // namespace jagged::kernels::cuda
