#pragma once

#include <cstdint>
#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/linear.h"
#include "jagged/tensor.h"

// Ids are int32 or int64, and a table is [rows, D]. An id that is not a row is an error.
namespace jagged {
#pragma GCC visibility push(default)

struct EmbeddingOptions {
  // This row is read like any other, but gets no gradient. A negative one counts from the end.
  std::optional<int64_t> padding_idx = {};
};

// The table's row for each id: [...] gives [..., D].
Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options = {});
JaggedTensor embedding(const JaggedTensor& ids, const Tensor& table,
                       const EmbeddingOptions& options = {});
// So that a model's head can share the table. An int8 one gives float32.
Tensor embedding(const Tensor& ids, const PackedWeight& table);
JaggedTensor embedding(const JaggedTensor& ids, const PackedWeight& table);

enum class BagMode : uint8_t { sum, mean, max };

struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  // A factor for each id, for a sum only.
  std::optional<JaggedTensor> per_sample_weights = {};
  // This id is left out of the bags. A negative one counts from the end.
  std::optional<int64_t> padding_idx = {};
};

// Reduces the rows of each sequence of ids: [B, j] gives [B, D]. An empty sequence gives 0.
Tensor embedding_bag(const JaggedTensor& ids, const Tensor& table,
                     const EmbeddingBagOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
