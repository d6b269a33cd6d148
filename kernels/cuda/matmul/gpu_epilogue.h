#pragma once

#include "kernels/cuda/element.h"
#include "kernels/interface/elementwise/scalar_functions.h"
#include "kernels/interface/linear/matmul.h"

namespace jagged::kernels::cuda {

// An Epilogue, as a kernel applies it.
class GpuEpilogue {
 public:
  GpuEpilogue() = default;
  explicit GpuEpilogue(const Epilogue& epilogue)
      : bias_(epilogue.bias.value_or(Matrix{})),
        activates_(epilogue.activation.has_value()),
        activation_(epilogue.activation.value_or(Elementwise::relu)) {}

  JAGGED_DEVICE float bias_of(int64_t column) const {
    if (bias_.data == nullptr) return 0;
    return load_float(bias_.moved_by(column * bias_.column_stride).data, bias_.dtype);
  }
  JAGGED_DEVICE float activate(float sum) const {
    return activates_ ? evaluate(activation_, sum) : sum;
  }

 private:
  Matrix bias_;
  bool activates_ = false;
  Elementwise activation_ = Elementwise::relu;
};

}  // namespace jagged::kernels::cuda
