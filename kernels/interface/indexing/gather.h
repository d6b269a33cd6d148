#pragma once

#include <cstdint>
#include <variant>

#include "kernels/interface/arithmetic.h"
#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

// In place of a row: one to fill with a value, and one to leave as it is.
inline constexpr int64_t kFilledRow = -1;
inline constexpr int64_t kSpareRow = -2;

// Row numbers from a list: a dense tensor's, or the packed values of a batch. On the host they are
// checked before the launch; a GPU's kernel checks them itself.
struct Ids {
  IntegerList list;
  int64_t count = 0;
  int64_t rows = 0;

  // For a batch, whose values are [..., capacity, ids_per_token].
  Lengths lengths = {};
  int64_t capacity = 0;
  int64_t ids_per_token = 1;

  constexpr bool is_batch() const { return lengths.packed_offsets != nullptr; }
  constexpr bool is_row(int64_t id) const { return id >= 0 && id < rows; }
  constexpr int64_t token_of(int64_t i) const {
    return count == capacity ? i : i / ids_per_token % capacity;
  }

  // For an entry that is not a row.
  constexpr Fault fault(int64_t i) const {
    if (!is_batch()) return {Problem::index_out_of_range, {i, list[i], rows}};
    const int64_t token = token_of(i);
    const int64_t sequence = sequence_of(lengths.packed_offsets, token, 0, lengths.count - 1);
    return {Problem::id_out_of_range,
            {sequence, token - lengths.packed_offsets[sequence], list[i], rows}};
  }

  constexpr int64_t row(int64_t i) const { return list[i]; }
};

// The first or last token of each sequence.
struct EndTokens {
  Lengths lengths;
  Tokens tokens;
  bool is_last = false;

  constexpr int64_t row(int64_t i) const {
    const int64_t length = lengths.lengths[i];
    return length == 0 ? kFilledRow : tokens.starts[i] + (is_last ? length - 1 : 0);
  }
};

// Index i of the destination's dimension `dim` is index picks.row(i) of the source's. The two have
// one dtype, and the destination is row-major.
struct GatherArgs {
  std::variant<Ids, EndTokens> picks;
  Strided source;
  Strided destination;
  int dim = 0;
  // One element, on the host.
  const std::byte* fill_value = nullptr;

  // The dimensions of `array` before `dim`, and those after.
  Strided outer(Strided array) const {
    array.rank = dim;
    return array;
  }
  Strided inner(const Strided& array) const {
    Strided row{array.data, array.dtype, array.rank - dim - 1};
    for (int i = 0; i < row.rank; ++i) {
      row.sizes[i] = array.sizes[dim + 1 + i];
      row.strides[i] = array.strides[dim + 1 + i];
    }
    return row;
  }
};
JAGGED_DECLARE_KERNEL(gather, GatherArgs);

}  // namespace jagged::kernels
