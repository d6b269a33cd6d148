#pragma once

#include "kernels/cuda/attention/tile/kernel.h"
#include "kernels/cuda/attention/tile/stepped_mainloop.h"

// The shapes that are instantiated. None spills a register, and each fits the 99 KiB of shared
// memory that every GPU since Ampere gives a block.
namespace jagged::kernels::cuda {

template <class T, int kSize, int kWarps, int kBands, int kKeys, int kBlocks>
AttentionKernel instance() {
  using Shape = BlockShape<T, kSize, kWarps, kBands, kKeys, kBlocks>;
  return describe_kernel<Shape, SteppedMainloop<Shape>>();
}

template <class T, int kSize, int kWarps, int kKeys, int kBlocks>
AttentionKernel general_instance() {
  using Shape = BlockShape<T, kSize, kWarps, 1, kKeys, kBlocks, GeneralVariant>;
  return describe_kernel<Shape, SteppedMainloop<Shape>>();
}

template <class T>
KernelFamilies sixteen_bit_kernels() {
  // Head size, warps, bands per warp, keys per step, blocks per multiprocessor.
  return {{
      {32, instance<T, 32, 1, 1, 16, 32>(), instance<T, 32, 4, 1, 64, 5>(),
       instance<T, 32, 4, 2, 64, 3>()},
      {64, instance<T, 64, 1, 1, 16, 16>(), instance<T, 64, 4, 1, 64, 4>(),
       instance<T, 64, 4, 2, 64, 2>()},
      {96, instance<T, 96, 1, 1, 16, 12>(), instance<T, 96, 4, 1, 64, 3>(),
       instance<T, 96, 4, 2, 32, 2>(), instance<T, 96, 4, 1, 32, 2>()},
      {128, instance<T, 128, 1, 1, 16, 10>(), instance<T, 128, 4, 1, 32, 3>(),
       instance<T, 128, 4, 2, 32, 2>()},
      {256, instance<T, 256, 1, 1, 16, 4>(), instance<T, 256, 4, 1, 32, 2>()},
  }};
}

template <class T>
GeneralFamilies general_sixteen_bit_kernels() {
  // Head size, warps, keys per step, blocks per multiprocessor.
  const AttentionKernel wide = general_instance<T, 576, 4, 16, 1>();
  return {{
      {64, general_instance<T, 64, 1, 16, 12>(), general_instance<T, 64, 4, 32, 3>()},
      {128, general_instance<T, 128, 1, 16, 8>(), general_instance<T, 128, 4, 32, 2>()},
      {256, general_instance<T, 256, 1, 16, 4>(), general_instance<T, 256, 4, 32, 2>()},
      {576, wide, wide},
  }};
}

}  // namespace jagged::kernels::cuda
