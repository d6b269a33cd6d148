#pragma once

#include "kernels/interface/indexing/gather.h"

namespace jagged::kernels {

// Adds each row of the source, [planes, ids.count, width], to the row of `sums`, [planes, ids.rows,
// width], that its id names. Both are row-major. Rows with one id are added in a fixed order.
struct IndexAddArgs {
  Ids ids;
  int64_t planes = 0;
  int64_t width = 0;
  const float* source = nullptr;
  float* sums = nullptr;

  constexpr const float* source_row(int64_t plane, int64_t i) const {
    return source + (plane * ids.count + i) * width;
  }
  constexpr float* sum_row(int64_t plane, int64_t row) const {
    return sums + (plane * ids.rows + row) * width;
  }
};
JAGGED_DECLARE_KERNEL(index_add, IndexAddArgs);

}  // namespace jagged::kernels
