#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/interface/strided.h"

namespace jagged::kernels {

// The input of a kernel that works along one dimension. Each segment is a row-major matrix
// [length, width], and the kernel works down each of its columns.
struct Segments {
  enum class Kind : uint8_t {
    // All of one length, and evenly spaced.
    dense,
    // The sequences of `batch`.
    sequences,
    // One segment of all the tokens of a packed `batch` whose lengths are on a GPU alone.
    joined,
  };

  Kind kind = Kind::dense;
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t count = 0;
  int64_t width = 1;
  // Exact if dense, and else an upper bound.
  int64_t length = 0;
  // In elements: from segment to segment if dense, and else from token to token.
  int64_t stride = 0;

  Lengths batch = {};
  // As in Tokens.
  const int64_t* starts = nullptr;
  std::optional<int64_t> unchecked_capacity = {};

  constexpr int64_t length_of(int64_t segment) const {
    if (kind == Kind::dense) return length;
    return kind == Kind::sequences ? batch.lengths[segment] : batch.total() * stride;
  }
  // The rows before a segment, once all are packed. `segment` may be `count`, unless joined.
  constexpr int64_t rows_before(int64_t segment) const {
    return kind == Kind::sequences ? batch.packed_offsets[segment] : segment * length;
  }
  constexpr int64_t row_bound() const {
    return kind == Kind::sequences ? batch.token_bound : count * length;
  }
  // In elements from `data`.
  constexpr int64_t offset(int64_t segment, int64_t row) const {
    return (kind == Kind::sequences ? starts[segment] : segment) * stride + row * width;
  }
  constexpr bool is_packed() const {
    return kind == Kind::sequences ? starts == batch.packed_offsets : stride == length * width;
  }
};

// How long segments are cut, so that many threads can share one. Chunks count from a segment's own
// first row, which keeps its sums independent of its neighbours. Each chunk of a segment that has
// several leaves a partial result in a slot.
struct Chunking {
  int64_t rows = 1;

  constexpr int64_t chunks(int64_t length) const {
    return length <= rows ? 1 : (length + rows - 1) / rows;
  }
  constexpr bool splits(const Segments& x) const { return x.length > rows; }
  constexpr int64_t slots(const Segments& x) const {
    return splits(x) ? 2 * (x.row_bound() / rows + 1) : 0;
  }
  // In any `rows` packed rows there start at most one first chunk and one later chunk of such
  // segments, so slots need no list.
  constexpr int64_t slot(int64_t rows_before, int64_t chunk) const {
    return 2 * (rows_before / rows + chunk) + (chunk == 0 ? 1 : 0);
  }
};

}  // namespace jagged::kernels
