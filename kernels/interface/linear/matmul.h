#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/interface/elementwise/activations.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

// Matrix products of the three float dtypes. Each kind of arguments is a list of Products.
namespace jagged::kernels {

// A packed matrix [K, N] lies as [panels, K, kPanelWidth], with zeros past column N. A panel's row
// of floats is one cache line, and a whole number of any instruction set's vectors.
inline constexpr int64_t kPanelWidth = 16;

// Strides are in elements.
struct Matrix {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  // Not zero only if it is packed, which a GPU's never is.
  int64_t panel_stride = 0;

  constexpr Matrix moved_by(int64_t elements) const {
    Matrix moved = *this;
    moved.data += elements * element_size(dtype);
    return moved;
  }
  constexpr Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
  constexpr std::byte* at(int64_t row, int64_t column) const {
    const int64_t across = panel_stride == 0
                               ? column * column_stride
                               : column / kPanelWidth * panel_stride + column % kPanelWidth;
    return data + (row * row_stride + across) * element_size(dtype);
  }
};

// The array's last two dimensions, at index 0 of the others.
constexpr Matrix matrix_of(const Strided& x) {
  return {x.data, x.dtype, x.strides[x.rank - 2], x.strides[x.rank - 1]};
}

// out [rows, columns] = a [rows, depth] x b [depth, columns]. `out` has a's dtype.
struct Product {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Matrix a;
  Matrix b;
  Matrix out;
};

// What becomes of the sums before they are rounded.
struct Epilogue {
  // One row.
  std::optional<Matrix> bias = {};
  // relu, gelu, gelu_tanh or silu.
  std::optional<Elementwise> activation = {};
};

// Products of one shape, whose results lie end to end. There is at least one element in all.
struct MatmulArgs {
  struct BatchDim {
    int64_t size = 1;
    int64_t a_stride = 0;
    int64_t b_stride = 0;
  };

  Product first;
  Epilogue epilogue = {};
  int batch_rank = 0;
  std::array<BatchDim, kMaxRank> batch = {};

  constexpr int64_t count() const {
    int64_t count = 1;
    for (int dim = 0; dim < batch_rank; ++dim) count *= batch[dim].size;
    return count;
  }
  constexpr Product product(int64_t index) const {
    Product product = first;
    product.out = first.out.moved_by(index * first.rows * first.columns);
    for (int dim = batch_rank - 1; dim >= 0; index /= batch[dim--].size) {
      product.a = product.a.moved_by(index % batch[dim].size * batch[dim].a_stride);
      product.b = product.b.moved_by(index % batch[dim].size * batch[dim].b_stride);
    }
    return product;
  }
};
JAGGED_DECLARE_KERNEL(matmul, MatmulArgs);

// The per-sequence lists have a product for each head of each sequence. Their tokens are [heads,
// features], or else [features], which counts as one head.
constexpr int64_t heads_of(const Tokens& x) { return x.rows.rank > 2 ? x.rows.sizes[1] : 1; }

// [length, features], for product `index`.
constexpr Matrix matrix_of(const Tokens& x, int64_t index) {
  const Strided& rows = x.rows;
  const int64_t heads = heads_of(x);
  return Matrix{rows.data, rows.dtype, rows.strides[0], rows.strides[rows.rank - 1]}.moved_by(
      x.offset(index / heads, 0) + index % heads * rows.strides[1]);
}

// Of [B, heads, rows, columns] or [B, rows, columns], for product `index`.
constexpr Matrix matrix_of(const Strided& x, int64_t heads, int64_t index) {
  return matrix_of(x).moved_by(index / heads * x.strides[0] + index % heads * x.strides[1]);
}

// [B, j, H, K] x [B, H, K, N]
struct ProjectSequencesArgs {
  Lengths lengths;
  Tokens a;
  Strided b;
  Tokens out;

  constexpr const Lengths& result_lengths() const { return lengths; }
  constexpr int64_t heads() const { return heads_of(a); }
  constexpr int64_t count() const { return lengths.count * heads(); }
  constexpr Product product(int64_t i) const {
    return {.rows = lengths.lengths[i / heads()],
            .depth = b.sizes[b.rank - 2],
            .columns = b.sizes[b.rank - 1],
            .a = matrix_of(a, i),
            .b = matrix_of(b, heads(), i),
            .out = matrix_of(out, i)};
  }
};
JAGGED_DECLARE_KERNEL(project_sequences, ProjectSequencesArgs);

// [B, H, K, j] x [B, j, H, N]
struct ContractSequencesArgs {
  Lengths lengths;
  Tokens a;
  Tokens b;
  Strided out;

  constexpr int64_t heads() const { return heads_of(a); }
  constexpr int64_t count() const { return lengths.count * heads(); }
  constexpr Product product(int64_t i) const {
    return {.rows = out.sizes[out.rank - 2],
            .depth = lengths.lengths[i / heads()],
            .columns = out.sizes[out.rank - 1],
            .a = matrix_of(a, i).transposed(),
            .b = matrix_of(b, i),
            .out = matrix_of(out, heads(), i)};
  }
};
JAGGED_DECLARE_KERNEL(contract_sequences, ContractSequencesArgs);

// Each of scores [B, j_q, j_k, H], queries [B, j_q, H, D] and keys [B, j_k, H, D] is a product of
// the other two, which closes the three under differentiation. The host has the lengths, and
// the result has at least one element.
struct PairwiseArgs {
  enum class Result : uint8_t { scores, queries, keys };

  Result result = Result::scores;
  Lengths query_lengths;
  Lengths key_lengths;
  Tokens queries;
  Tokens keys;
  // A packed sequence for each query token, of tokens [H].
  Tokens scores;

  constexpr const Lengths& result_lengths() const {
    return result == Result::keys ? key_lengths : query_lengths;
  }
  constexpr int64_t heads() const { return heads_of(queries); }
  constexpr int64_t width() const { return queries.rows.sizes[queries.rows.rank - 1]; }
  constexpr int64_t count() const { return query_lengths.count * heads(); }
  constexpr Product product(int64_t i) const {
    const int64_t sequence = i / heads();
    const int64_t rows = query_lengths.lengths[sequence];
    const int64_t columns = key_lengths.lengths[sequence];
    const Strided& pairs = scores.rows;
    const Matrix s =
        Matrix{pairs.data, pairs.dtype, columns * pairs.strides[0], pairs.strides[0]}.moved_by(
            scores.offset(query_lengths.packed_offsets[sequence], 0) +
            i % heads() * pairs.strides[1]);
    const Matrix q = matrix_of(queries, i);
    const Matrix k = matrix_of(keys, i);
    if (result == Result::scores) return {rows, width(), columns, q, k.transposed(), s};
    if (result == Result::queries) return {rows, columns, width(), s, k, q};
    return {columns, rows, width(), s.transposed(), q, k};
  }
};
JAGGED_DECLARE_KERNEL(pairwise, PairwiseArgs);

}  // namespace jagged::kernels
