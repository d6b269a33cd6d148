#pragma once

#include <cstdint>

#include "kernels/interface/linear/matmul.h"

// The epilogues that cuBLAS lacks.
namespace jagged::kernels::cuda {

// Applies the epilogue to row-major sums, or to zeros if they are null, and rounds them into `out`.
// The two may be the same memory.
void finish_sums(const float* sums, const Epilogue& epilogue, const Matrix& out, int64_t rows,
                 int64_t columns, const Gpu& gpu);

// Whether multiply_and_finish is the faster way: the result has 16 bits, the operands lie as
// linear's do, and its tiles fill the GPU.
bool suits_fusing(const MatmulArgs& args, const Gpu& gpu);

// The products and their epilogue in one kernel, whose sums never leave the multiprocessor.
void multiply_and_finish(const MatmulArgs& args, const Gpu& gpu);

}  // namespace jagged::kernels::cuda
