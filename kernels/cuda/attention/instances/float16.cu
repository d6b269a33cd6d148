#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

KernelFamilies float16_kernels() { return sixteen_bit_kernels<Float16>(); }

}  // namespace jagged::kernels::cuda
