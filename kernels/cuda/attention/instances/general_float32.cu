#include "kernels/cuda/attention/instances/instances.h"

namespace jagged::kernels::cuda {

GeneralFamilies general_float32_kernels() {
  const AttentionKernel wide = general_instance<float, 576, 2, 8, 1>();
  return {{
      {64, general_instance<float, 64, 1, 16, 8>(), general_instance<float, 64, 4, 32, 3>()},
      {128, general_instance<float, 128, 1, 16, 4>(), general_instance<float, 128, 4, 32, 2>()},
      {256, general_instance<float, 256, 1, 16, 2>(), general_instance<float, 256, 2, 16, 2>()},
      {576, wide, wide},
  }};
}

}  // namespace jagged::kernels::cuda
