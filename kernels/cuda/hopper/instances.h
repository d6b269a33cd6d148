#pragma once

#include "kernels/cuda/attention/tile/kernel.h"
#include "kernels/cuda/hopper/mainloop.h"

namespace jagged::kernels::cuda {

template <class T, int kSize, int kWarps, int kBands, int kKeys, int kBlocks>
AttentionKernel hopper_instance() {
  using Shape = BlockShape<T, kSize, kWarps, kBands, kKeys, kBlocks>;
  return describe_kernel<Shape, HopperMainloop<Shape>>();
}

// A small tile has too few rows for a warpgroup.
template <class T>
KernelFamilies hopper_kernels() {
  // Head size, warps, bands per warp, keys per step, blocks per multiprocessor.
  return {{
      {32, {}, hopper_instance<T, 32, 4, 1, 64, 6>(), hopper_instance<T, 32, 4, 2, 64, 3>()},
      {64, {}, hopper_instance<T, 64, 4, 1, 64, 5>(), hopper_instance<T, 64, 4, 2, 64, 3>()},
      {96, {}, hopper_instance<T, 96, 4, 1, 64, 3>(), hopper_instance<T, 96, 4, 2, 64, 2>()},
      {128, {}, hopper_instance<T, 128, 4, 1, 32, 4>(), hopper_instance<T, 128, 4, 2, 64, 2>()},
      {256, {}, hopper_instance<T, 256, 4, 1, 32, 2>()},
  }};
}

}  // namespace jagged::kernels::cuda
