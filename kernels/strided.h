#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "jagged/dtype.h"

namespace jagged::kernels {

inline constexpr int kMaxRank = 8;
using Extents = std::array<int64_t, kMaxRank>;

// A dense array. Strides are in elements.
struct Strided {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int rank = 0;
  Extents sizes = {};
  Extents strides = {};

  int64_t numel() const {
    int64_t count = 1;
    for (int dim = 0; dim < rank; ++dim) count *= sizes[dim];
    return count;
  }
  std::byte* at(int64_t element) const { return data + element * element_size(dtype); }

  // The array at index 0 of its first dimension.
  Strided without_first_dim() const {
    Strided inner{data, dtype, rank - 1};
    for (int dim = 1; dim < rank; ++dim) {
      inner.sizes[dim - 1] = sizes[dim];
      inner.strides[dim - 1] = strides[dim];
    }
    return inner;
  }
};

// The lengths of a batch, and their running sum (count + 1 entries).
struct Lengths {
  int64_t count = 0;
  const int64_t* lengths = nullptr;
  const int64_t* packed_offsets = nullptr;

  int64_t total() const { return packed_offsets[count]; }
};

// Where the tokens of a batch lie. Dimension 0 of `rows` steps from token to token.
struct Tokens {
  Strided rows;
  const int64_t* starts = nullptr;
  // Not zero only for a padded tensor whose rows do not follow each other in memory.
  int64_t sequence_stride = 0;

  // In elements from rows.data.
  int64_t offset(int64_t sequence, int64_t token) const {
    return sequence * sequence_stride + (starts[sequence] + token) * rows.strides[0];
  }
};

// The integers from `begin` up to, but not including, `end`.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Span within(Span other) const {
    return {begin > other.begin ? begin : other.begin, end < other.end ? end : other.end};
  }
};

}  // namespace jagged::kernels
