#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

KernelFamilies float32_kernels() {
  return {{
      {32, instance<float, 32, 1, 1, 16, 16>(), instance<float, 32, 2, 2, 32, 4>()},
      {64, instance<float, 64, 1, 1, 16, 10>(), instance<float, 64, 2, 2, 32, 4>()},
      {96, instance<float, 96, 1, 1, 16, 6>(), instance<float, 96, 4, 1, 32, 3>()},
      {128, instance<float, 128, 1, 1, 16, 4>(), instance<float, 128, 4, 1, 32, 2>()},
      {256, instance<float, 256, 1, 1, 16, 2>(), instance<float, 256, 2, 1, 16, 2>()},
  }};
}

}  // namespace jagged::kernels::cuda
