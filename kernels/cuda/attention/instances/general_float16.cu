#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

GeneralFamilies general_float16_kernels() { return general_sixteen_bit_kernels<Float16>(); }

}  // namespace jagged::kernels::cuda
