#pragma once

#include <cstdint>
#include <optional>

#include "kernels/interface/indexing/gather.h"
#include "kernels/interface/kernel.h"

namespace jagged::kernels {

enum class BagReduction : uint8_t { sum, mean, max };

// The tuned kernels sum this many rows before they add them to a bag's total, which keeps a long
// bag accurate. Groups start at the bag's first id, so its bits do not depend on its neighbours.
inline constexpr int64_t kRowsPerGroup = 16;

struct EmbeddingBagArgs {
  // Of a batch [B, j].
  Ids ids;
  // A float32 for each id.
  std::optional<Tokens> weights = {};
  Strided table;
  // Row-major [B, D], of the table's float dtype.
  Strided bags;
  BagReduction reduction = BagReduction::sum;

  // Of entry i of the ids, which is in `bag`.
  constexpr float weight(int64_t bag, int64_t i) const {
    if (!weights) return 1;
    const void* all = weights->rows.data;
    return static_cast<const float*>(
        all)[weights->offset(bag, i - ids.lengths.packed_offsets[bag])];
  }
};
JAGGED_DECLARE_KERNEL(embedding_bag, EmbeddingBagArgs);

}  // namespace jagged::kernels
