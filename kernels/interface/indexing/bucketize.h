#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

// Both lists are contiguous, and float32 or int64.
struct BucketizeArgs {
  Strided x = {};
  // Sorted, and fewer than 2^31.
  Strided boundaries = {};
  bool right = false;
  int64_t* result = nullptr;

  // NaN passes all.
  template <class T>
  constexpr bool passes(T element, T boundary) const {
    return right ? !(boundary > element) : !(boundary >= element);
  }
};
JAGGED_DECLARE_KERNEL(bucketize, BucketizeArgs);

}  // namespace jagged::kernels
