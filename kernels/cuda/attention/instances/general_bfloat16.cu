#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

GeneralFamilies general_bfloat16_kernels() { return general_sixteen_bit_kernels<BFloat16>(); }

}  // namespace jagged::kernels::cuda
