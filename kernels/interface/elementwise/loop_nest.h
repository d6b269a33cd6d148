#pragma once

#include "kernels/interface/elementwise/elementwise.h"

namespace jagged::kernels {

// The fewest loops that walk an elementwise kernel's arrays in row-major order: at least one.
struct LoopNest {
  using Offsets = std::array<int64_t, kMaxInputs + 1>;

  int rank = 0;
  // Innermost first. Strides are in elements, for each array.
  Extents sizes = {};
  std::array<Offsets, kMaxRank> strides = {};

  explicit LoopNest(const ElementwiseArgs& args) {
    for (int dim = args.result().rank; dim-- > 0;) {
      const int64_t size = args.result().sizes[dim];
      if (size == 1) continue;
      bool continues = rank > 0;
      for (size_t k = 0; k < args.arrays.size(); ++k) {
        strides[rank][k] = args.arrays[k].rows.strides[dim];
        continues = continues && strides[rank][k] == strides[rank - 1][k] * sizes[rank - 1];
      }
      if (!continues) sizes[rank++] = 1;
      sizes[rank - 1] *= size;
    }
    if (rank == 0) sizes[rank++] = 1;
  }

  // Whether one stride steps through all of array k.
  bool is_flat(int k) const {
    for (int dim = 1; dim < rank; ++dim) {
      if (strides[dim][k] != strides[dim - 1][k] * sizes[dim - 1]) return false;
    }
    return true;
  }

  constexpr Offsets locate(int64_t element) const {
    Offsets at = {};
    for (int dim = 0; dim < rank; ++dim) {
      int64_t index = element;
      if (dim + 1 < rank) {
        element /= sizes[dim];
        index -= element * sizes[dim];
      }
      for (size_t k = 0; k < at.size(); ++k) at[k] += index * strides[dim][k];
    }
    return at;
  }
};

}  // namespace jagged::kernels
