#pragma once

#include <cstdint>
#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/tensor.h"

// Ids are int32 or int64, and a table is [rows, D]. An id that is not a row is an error.
namespace jagged {
#pragma GCC visibility push(default)

// The table's row for each id: [...] gives [..., D].
Tensor embedding(const Tensor& ids, const Tensor& table);
JaggedTensor embedding(const JaggedTensor& ids, const Tensor& table);

enum class BagMode : uint8_t { sum, mean, max };

struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  // A factor for each id, for a sum only.
  std::optional<JaggedTensor> per_sample_weights = {};
};

// Reduces the rows of each sequence of ids: [B, j] gives [B, D]. Over an empty sequence the sum is
// 0, the mean NaN and the max -infinity.
Tensor embedding_bag(const JaggedTensor& ids, const Tensor& table,
                     const EmbeddingBagOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
