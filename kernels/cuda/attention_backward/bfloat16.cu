#include "kernels/cuda/attention_backward/instances.h"

namespace jagged::kernels::cuda {

BackwardFamilies bfloat16_backward_kernels() { return sixteen_bit_backward_kernels<BFloat16>(); }

}  // namespace jagged::kernels::cuda
