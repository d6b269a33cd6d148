#pragma once

#include <cstdint>

#include "kernels/interface/linear/matmul.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {

// How far apart a matrix's rows are, if each is contiguous and they do not overlap; or else 0.
constexpr int64_t pitch_of(const Matrix& x, int64_t rows, int64_t columns) {
  if (columns > 1 && x.column_stride != 1) return 0;
  if (rows == 1) return columns;
  return x.row_stride >= columns ? x.row_stride : 0;
}

// Whether cuBLAS can read a matrix of that size where it lies.
constexpr bool suits_cublas(const Matrix& x, int64_t rows, int64_t columns) {
  return pitch_of(x, rows, columns) > 0 || pitch_of(x.transposed(), columns, rows) > 0;
}

// Whether cuBLAS has this epilogue for results of that dtype. Some of its kernels fault on a bias
// that is not aligned. Its ReLU may turn NaN into 0, and its GELU is the tanh form, with a tanh
// that is only close enough for 16 bits.
inline bool suits_cublas(const Epilogue& epilogue, DType dtype) {
  const auto& [bias, activation] = epilogue;
  return (!bias || (bias->dtype == dtype && bias->column_stride == 1 &&
                    reinterpret_cast<uintptr_t>(bias->data) % 16 == 0)) &&
         (!activation || (activation == Elementwise::gelu_tanh && dtype != DType::float32));
}

// Products of one shape, with operands that are evenly spaced. Steps are in elements.
struct ProductSeries {
  // a and b have one dtype and suit cuBLAS; `out` has it too, or is float32. No size is 0.
  // int8 gives int32, and needs a's rows and b's columns contiguous, and all but `rows` in fours.
  Product first;
  // Suits cuBLAS.
  Epilogue epilogue = {};
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t out_step = 0;
};

// By cuBLASLt, with a workspace from the scratch memory. False if it has no kernel for these sizes
// and this epilogue; part of the result may then be written.
[[nodiscard]] bool multiply_with_cublas(const ProductSeries& series, Resources& resources);

}  // namespace jagged::kernels::cuda
