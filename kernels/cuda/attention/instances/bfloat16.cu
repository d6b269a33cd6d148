#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

KernelFamilies bfloat16_kernels() { return sixteen_bit_kernels<BFloat16>(); }

}  // namespace jagged::kernels::cuda
