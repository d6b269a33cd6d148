#include "kernels/cuda/attention_backward/instances.h"

namespace jagged::kernels::cuda {

BackwardFamilies float16_backward_kernels() { return sixteen_bit_backward_kernels<Float16>(); }

}  // namespace jagged::kernels::cuda
