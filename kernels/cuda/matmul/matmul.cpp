// Dense products: by cuBLAS, unless it lacks their epilogue.

#include "kernels/interface/linear/matmul.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "jagged/error.h"
#include "kernels/cuda/matmul/cublas.h"
#include "kernels/cuda/matmul/epilogue.h"
#include "kernels/interface/copy.h"

namespace jagged::kernels::cuda {
namespace {

using BatchStride = int64_t MatmulArgs::BatchDim::*;

// Points `operand`, which is one of args', at a copy that cuBLAS can read, unless it can already.
// A matrix that is broadcast is copied once.
void make_readable(MatmulArgs& args, Matrix& operand, BatchStride stride, int64_t rows,
                   int64_t columns, std::optional<Scratch>& memory, Resources& resources) {
  const DType dtype = args.first.out.dtype;
  if (operand.dtype == dtype && suits_cublas(operand, rows, columns)) return;
  // The copy keeps the order of rows and columns, so that its reads are coalesced.
  const bool by_columns = operand.row_stride < operand.column_stride;
  const int rank = args.batch_rank + 2;
  Strided from{operand.data, operand.dtype, rank};
  Strided to{nullptr, dtype, rank};
  int64_t elements = 1;
  const auto add_dim = [&](int dim, int64_t size, int64_t& dim_stride) {
    from.sizes[dim] = to.sizes[dim] = size;
    from.strides[dim] = dim_stride;
    to.strides[dim] = dim_stride = elements;
    elements *= size;
  };
  if (by_columns) add_dim(rank - 1, rows, operand.row_stride);
  add_dim(by_columns ? rank - 2 : rank - 1, columns, operand.column_stride);
  if (!by_columns) add_dim(rank - 2, rows, operand.row_stride);
  for (int dim = args.batch_rank - 1; dim >= 0; --dim) {
    from.sizes[dim] = to.sizes[dim] = 1;
    if (args.batch[dim].*stride != 0) add_dim(dim, args.batch[dim].size, args.batch[dim].*stride);
  }
  to.data = operand.data = memory.emplace(resources, elements * element_size(dtype)).data();
  operand.dtype = dtype;
  copy({from, to}, resources);
}

// One call covers the longest batch dimension, and is repeated over any others. False if cuBLAS has
// no kernel for it.
bool try_cublas(const MatmulArgs& args, Resources& resources) {
  const auto end = args.batch.begin() + args.batch_rank;
  const auto longest =
      std::ranges::max_element(args.batch.begin(), end, {}, &MatmulArgs::BatchDim::size);
  const MatmulArgs::BatchDim along = longest == end ? MatmulArgs::BatchDim{} : *longest;
  int64_t inner = 1;
  for (auto dim = longest + 1; dim < end; ++dim) inner *= dim->size;

  for (int64_t call = 0; call < args.count() / along.size; ++call) {
    const int64_t outer = call / inner;
    const ProductSeries series{.first = args.product(outer * along.size * inner + call % inner),
                               .epilogue = args.epilogue,
                               .count = along.size,
                               .a_step = along.a_stride,
                               .b_step = along.b_stride,
                               .out_step = inner * args.first.rows * args.first.columns};
    if (!multiply_with_cublas(series, resources)) return false;
  }
  return true;
}

// The sums wait for the epilogue in float32, so that a result is rounded only once.
void multiply_then_finish(MatmulArgs args, Resources& resources) {
  const Matrix out = args.first.out;
  const int64_t rows = args.count() * args.first.rows;
  const int64_t columns = args.first.columns;
  const bool in_place = out.dtype == DType::float32;
  const Scratch wide(resources, in_place ? 0 : rows * columns * int64_t{sizeof(float)});
  args.first.out = {in_place ? out.data : wide.data(), DType::float32, columns, 1};

  // In float32 this is the product that has no activation, so that fusing one changes no bit.
  Epilogue rest = std::exchange(args.epilogue, {.bias = args.epilogue.bias});
  if (in_place && suits_cublas(args.epilogue, out.dtype) && try_cublas(args, resources)) {
    rest.bias.reset();
  } else {
    args.epilogue = {};
    if (!try_cublas(args, resources)) throw DeviceError("cuBLAS has no kernel for this product");
  }
  finish_sums(reinterpret_cast<const float*>(args.first.out.data), rest, out, rows, columns,
              resources.gpu());
}

}  // namespace

void matmul(const MatmulArgs& given, Resources& resources) {
  MatmulArgs args = given;
  auto& [rows, depth, columns, a, b, out] = args.first;
  const Gpu& gpu = resources.gpu();
  if (depth == 0)
    return finish_sums(nullptr, args.epilogue, out, args.count() * rows, columns, gpu);
  std::optional<Scratch> a_copy;
  std::optional<Scratch> b_copy;
  make_readable(args, a, &MatmulArgs::BatchDim::a_stride, rows, depth, a_copy, resources);
  make_readable(args, b, &MatmulArgs::BatchDim::b_stride, depth, columns, b_copy, resources);

  if (suits_cublas(args.epilogue, out.dtype) && try_cublas(args, resources)) return;
  if (suits_fusing(args, gpu)) return multiply_and_finish(args, gpu);
  multiply_then_finish(args, resources);
}

}  // namespace jagged::kernels::cuda
