#include <algorithm>

#include "jagged/linear.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/linear/product.h"
#include "src/ops/operand.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/views/move_dim.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

using kernels::Strided;

void check_operands(const Call& call) {
  const Operand a(call.inputs[0]);
  const Operand b(call.inputs[1]);
  check_floating(call.name, "the first operand", a);
  check_floating(call.name, "the second operand", b);
  if (a.dim() == 0 || b.dim() == 0) {
    fail(call.name, "{} and {} must each have a dimension; multiply by a scalar with *", a, b);
  }
}

void check_depth(const Call& call, const SymInt& columns) {
  const Tensor& b = call.tensor(1);
  const SymInt rows = b.size(b.dim() == 1 ? 0 : -2);
  if (columns != rows) {
    fail(call.name, "{} has {} columns, but {} has {} rows", Operand(call.inputs[0]), columns, b,
         rows);
  }
}

// Of the dimensions in front of the last two.
Shape broadcast_batch(const Call& call, const Shape& a, const Shape& b) {
  Shape batch(std::max({a.size(), b.size(), size_t{2}}) - 2, 1);
  for (const Shape* sizes : {&a, &b}) {
    for (size_t back = 3; back <= sizes->size(); ++back) {
      const SymInt& size = (*sizes)[sizes->size() - back];
      SymInt& common = batch[batch.size() + 2 - back];
      const std::optional<SymInt> both = broadcast_size(common, size);
      if (!both) {
        fail(call.name, "the batch dimensions of {} and {} do not broadcast", call.tensor(0),
             call.tensor(1));
      }
      common = *both;
    }
  }
  return batch;
}

Types matmul_type(const Call& call) {
  check_operands(call);
  const Operand a(call.inputs[0]);
  const Tensor& b = call.tensor(1);
  const Shape own = a.value_sizes();
  check_depth(call, own[a.feature_dim(call.name, -1)]);
  Shape sizes = broadcast_batch(call, own, b.sizes());
  if (own.size() > 1) sizes.push_back(own[own.size() - 2]);
  if (b.dim() > 1) sizes.push_back(b.size(-1));
  return {a.result(a.dtype(), std::move(sizes))};
}

// The step along the batch dimension that is `back` from the last; 0 where x is broadcast.
int64_t batch_stride(const Strided& x, int back) {
  const int dim = x.rank - 3 - back;
  return dim < 0 || x.sizes[dim] == 1 ? 0 : x.strides[dim];
}

bool is_one_matrix(const Strided& x) {
  for (int back = 0; back < x.rank - 2; ++back) {
    if (batch_stride(x, back) != 0) return false;
  }
  return true;
}

// Leaves out dimensions of size 1, and merges those that both operands step through evenly.
void add_batch_dim(kernels::MatmulArgs& args, const kernels::MatmulArgs::BatchDim& dim) {
  if (dim.size == 1) return;
  if (args.batch_rank > 0) {
    auto& outer = args.batch[args.batch_rank - 1];
    if (outer.a_stride == dim.size * dim.a_stride && outer.b_stride == dim.size * dim.b_stride) {
      outer = {outer.size * dim.size, dim.a_stride, dim.b_stride};
      return;
    }
  }
  args.batch[args.batch_rank++] = dim;
}

void launch_matmul(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor& out = values_of(results[0]);
  const Strided result = strided(out);
  if (result.numel() == 0) return;
  const Tensor values = Operand(call.inputs[0]).packed_values();
  const Strided a = strided(values);
  const Strided b = strided(call.tensor(1));
  const int64_t columns = b.rank > 1 ? b.sizes[b.rank - 1] : 1;
  kernels::MatmulArgs args{
      {.rows = a.rank > 1 ? a.sizes[a.rank - 2] : 1,
       .depth = a.sizes[a.rank - 1],
       .columns = columns,
       .a = a.rank > 1 ? matrix_of(a) : kernels::Matrix{a.data, a.dtype, 0, a.strides[0]},
       .b = b.rank > 1 ? matrix_of(b) : kernels::Matrix{b.data, b.dtype, b.strides[0], 0},
       .out = {result.data, result.dtype, columns, 1}}};
  const bool has_all_rows =
      args.first.depth == 0 || a.numel() / args.first.depth == result.numel() / columns;
  if (is_one_matrix(b) && has_all_rows) {
    return multiply_rows(values, args.first.b, columns, out, {}, context);
  }

  const int batch_rank = std::max(a.rank, b.rank) - 2;
  for (int dim = 0; dim < batch_rank; ++dim) {
    const int back = batch_rank - 1 - dim;
    add_batch_dim(args, {result.sizes[dim], batch_stride(a, back), batch_stride(b, back)});
  }
  // Matrices of a that follow each other and share one of b are one taller matrix.
  if (args.batch_rank > 0) {
    kernels::Product& first = args.first;
    const auto& inner = args.batch[args.batch_rank - 1];
    if (first.rows == 1) first.a.row_stride = inner.a_stride;
    if (inner.b_stride == 0 && inner.a_stride == first.rows * first.a.row_stride) {
      first.rows *= inner.size;
      --args.batch_rank;
    }
  }
  context.launch(args);
}

// [B, j, K], [B, j, H, K] or [B, H, j, K].
bool has_rows_of_tokens(const JaggedTensor& x) {
  return (x.dim() == 3 || x.dim() == 4) && x.ragged_dim() < x.dim() - 1;
}

Types project_type(const Call& call) {
  check_operands(call);
  const JaggedTensor& a = call.jagged(0);
  const Tensor& b = call.tensor(1);
  if (!has_rows_of_tokens(a) || b.dim() != a.dim()) {
    fail(call.name,
         "a matrix for each sequence needs [B, j, K] and [B, K, N], or [B, j, H, K] and "
         "[B, H, K, N], not {} and {}",
         a, b);
  }
  if (!broadcasts_to(b.size(0), a.size(0))) {
    fail(call.name, "{} has {} sequences, but {} has {} matrices", a, a.size(0), b, b.size(0));
  }
  if (a.dim() == 4 && !broadcasts_to(b.size(1), head_count(a))) {
    fail(call.name, "{} has {} heads, but {} has {}", a, head_count(a), b, b.size(1));
  }
  check_depth(call, a.size(-1));
  JaggedType type = packed_type(a, a.dtype());
  type.values.sizes.back() = b.size(-1);
  return {std::move(type)};
}

void launch_project(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& a = call.jagged(0);
  Strided b = strided(call.tensor(1));
  // Not on a GPU, where cuBLAS would give a batch of one other bits than a larger one gets.
  if (is_one_matrix(b) && !context.device.is_cuda()) {
    return multiply_rows(Operand(call.inputs[0]).packed_values(), matrix_of(b), b.sizes[b.rank - 1],
                         values_of(results[0]), {}, context);
  }
  for (int dim = 0; dim < b.rank - 2; ++dim) b.strides[dim] = batch_stride(b, b.rank - 3 - dim);
  context.launch(kernels::ProjectSequencesArgs{lengths_of(a), tokens(a), b,
                                               tokens(std::get<JaggedTensor>(results[0]))});
}

Types contract_type(const Call& call) {
  check_operands(call);
  const JaggedTensor& a = call.jagged(0);
  const JaggedTensor& b = call.jagged(1);
  if (!has_rows_of_tokens(b) || a.dim() != b.dim() || a.ragged_dim() != a.dim() - 1) {
    fail(call.name,
         "two batches must be [B, K, j] and [B, j, N], or [B, H, K, j] and [B, H, j, N], not {} "
         "and {}; use transpose()",
         a, b);
  }
  check_same_lengths(call.name, a, b);
  if (a.dim() == 4 && a.size(1) != head_count(b)) {
    fail(call.name, "{} has {} heads, but {} has {}", a, a.size(1), b, head_count(b));
  }
  Shape sizes = splice(a.values().sizes(), 0, 0, {a.size(0)});
  sizes.back() = b.size(-1);
  return {TensorType{a.dtype(), std::move(sizes)}};
}

void launch_contract(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& a = call.jagged(0);
  context.launch(kernels::ContractSequencesArgs{lengths_of(a), tokens(a), tokens(call.jagged(1)),
                                                strided(std::get<Tensor>(results[0]))});
}

double contract_flops(const Call& call, const Types& /*types*/) {
  return 2 * static_cast<double>(estimate(product(Operand(call.inputs[0]).value_sizes()))) *
         static_cast<double>(estimate(call.jagged(1).size(-1)));
}

void matmul_gradient(Backward& backward) {
  const Array a = backward.input(0);
  const Tensor& b = backward.call.tensor(1);
  const bool is_column = b.dim() == 1;
  const Tensor matrices = is_column ? unsqueeze(b, 1) : b;
  Array g = is_column ? unsqueeze(backward.cotangent(), -1) : backward.cotangent();
  const bool is_row = a.dim() == 1 && b.dim() > 2;
  if (is_row) g = unsqueeze(g, -2);
  backward.give(0, [&] {
    return g.visit([&](const auto& own) { return matmul(own, transpose(matrices, -1, -2)); });
  });
  backward.give(1, [&] {
    if (b.dim() > 2) {
      const Tensor rows = is_row ? unsqueeze(a.dense(), 0) : a.dense();
      return matmul(transpose(wide_enough(rows, b.dtype()), -1, -2), g.dense());
    }
    const Tensor sums = sum_of_outer_products(a, g, b.dtype());
    return is_column ? squeeze(sums, 1) : sums;
  });
}

void project_gradient(Backward& backward) {
  const JaggedTensor& a = backward.call.jagged(0);
  const Tensor& b = backward.call.tensor(1);
  const JaggedTensor g = backward.cotangent().jagged();
  backward.give(0, [&] { return matmul(g, transpose(b, -1, -2)); });
  backward.give(1, [&] {
    const JaggedTensor wide = wide_enough(a, b.dtype());
    return matmul(with_dim_moved(wide, a.ragged_dim(), a.dim() - 1), g);
  });
}

void contract_gradient(Backward& backward) {
  const JaggedTensor& a = backward.call.jagged(0);
  const JaggedTensor& b = backward.call.jagged(1);
  const Tensor g = backward.cotangent().dense();
  backward.give(0, [&] {
    return with_dim_moved(matmul(b, transpose(g, -1, -2)), b.ragged_dim(), a.ragged_dim());
  });
  backward.give(1, [&] { return matmul(with_dim_moved(a, a.ragged_dim(), b.ragged_dim()), g); });
}

}  // namespace

constexpr Op kMatmul = {
    .name = "matmul",
    .inputs = {in::array("a"), in::tensor("b")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = matmul_type,
    .launch = launch_matmul,
    .gradient = matmul_gradient,
    .vmap = vmap_matmul,
    .flops = product_flops,
};

constexpr Op kProject = {
    .name = "matmul.per_sequence",
    .inputs = {in::batch("a"), in::tensor("b")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = project_type,
    .launch = launch_project,
    .gradient = project_gradient,
    .flops = product_flops,
};

constexpr Op kContract = {
    .name = "matmul.over_tokens",
    .inputs = {in::batch("a"), in::batch("b")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = contract_type,
    .launch = launch_contract,
    .gradient = contract_gradient,
    .flops = contract_flops,
};

Tensor matmul(const Tensor& a, const Tensor& b) { return apply<Tensor>(kMatmul, {a, b}); }

JaggedTensor matmul(const JaggedTensor& a, const Tensor& b) {
  return apply<JaggedTensor>(b.dim() > 2 ? kProject : kMatmul, {a, b});
}

// The transpose of b's transpose times a's.
JaggedTensor matmul(const Tensor& a, const JaggedTensor& b) {
  if (b.dim() < 3 || b.ragged_dim() != b.dim() - 1 || a.dim() == 0) {
    fail(kMatmul.name,
         "a Tensor takes a batch [B, K, j] or [B, H, K, j], not {} and {}; use transpose()", a, b);
  }
  if (const Checks checks(kMatmul.name); a.size(-1) != b.size(-2)) {
    fail(kMatmul.name, "{} has {} columns, but {} has {} rows", a, a.size(-1), b, b.size(-2));
  }
  const JaggedTensor rows = transpose(is_floating_point(b.dtype()) ? to(b, a.dtype()) : b, -1, -2);
  if (a.dim() == 1) return matmul(rows, a);
  const Tensor matrices = a.dim() == 3 && b.dim() == 4 ? unsqueeze(a, 0) : a;
  return transpose(matmul(rows, transpose(matrices, -1, -2)), -1, -2);
}

Tensor matmul(const JaggedTensor& a, const JaggedTensor& b) {
  return apply<Tensor>(kContract, {a, b});
}

}  // namespace jagged
