#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/reductions/segments.h"

namespace jagged::kernels {

// Each element of `index` names a row of x, in its own segment and column. The result is
// packed and row-major.
struct GatherElementsArgs {
  Segments x = {};
  Segments index = {};
  std::byte* result = nullptr;
  // Where a kernel on the host reports.
  Fault* fault = nullptr;
  // Along the features of a batch. On a GPU, the segments of its spare tokens hold any index.
  Lengths tokens = {};
  int64_t segments_per_token = 0;

  constexpr int64_t index_at(int64_t segment, int64_t row, int64_t column) const {
    return IntegerList{index.data, index.dtype}[index.offset(segment, row) + column];
  }
  constexpr Fault check(int64_t segment, int64_t row, int64_t column) const {
    const int64_t chosen = index_at(segment, row, column);
    const int64_t length = x.length_of(segment);
    if (chosen >= 0 && chosen < length) return {};
    if (x.kind == Segments::Kind::dense && index.kind == Segments::Kind::dense) {
      const int64_t position = (index.rows_before(segment) + row) * index.width + column;
      return {Problem::index_out_of_range, {position, chosen, length}};
    }
    return {Problem::id_out_of_range, {segment, row, chosen, length}};
  }
};
JAGGED_DECLARE_KERNEL(gather_elements, GatherElementsArgs);

}  // namespace jagged::kernels
