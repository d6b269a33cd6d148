#include "kernels/cuda/attention/family.h"

#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cuda {
namespace {

#ifdef JAGGED_HOPPER
constexpr bool kHasHopperKernels = true;
#else
constexpr bool kHasHopperKernels = false;
#endif

KernelFamily portable_family(DType dtype, int64_t size) {
  if (dtype == DType::float32) return smallest_for(size, float32_kernels());
  return smallest_for(size, dtype == DType::float16 ? float16_kernels() : bfloat16_kernels());
}

KernelFamily general_family(DType dtype, int64_t size) {
  if (dtype == DType::float32) return smallest_for(size, general_float32_kernels());
  return smallest_for(
      size, dtype == DType::float16 ? general_float16_kernels() : general_bfloat16_kernels());
}

}  // namespace

bool has_hopper_kernels() { return kHasHopperKernels; }

KernelFamily family_for(const AttentionArgs& args, const Gpu& gpu) {
  const DType dtype = args.query.rows.dtype;
  const int64_t size = std::max(args.head_size(), args.value_size());
  if (needs_general_kernel(args.variant) || size > kLargestWarpHead) {
    return general_family(dtype, size);
  }
  KernelFamily family = portable_family(dtype, size);
  family.medium = family.medium.or_leaner(family.lean_medium, gpu);
  if (!family.large.fits_twice(gpu)) family.large = {};
  if constexpr (kHasHopperKernels) {
    if (gpu.uses_hopper_kernels && dtype != DType::float32) {
      const KernelFamily hopper = smallest_for(
          size, dtype == DType::float16 ? hopper_float16_kernels() : hopper_bfloat16_kernels());
      family.medium = hopper.medium;
      family.large = hopper.large;
    }
  }
  return family;
}

}  // namespace jagged::kernels::cuda
