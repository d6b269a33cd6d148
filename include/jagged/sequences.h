#pragma once

#include <optional>

#include "jagged/context.h"
#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "jagged/scalar.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// start, start + step, ... up to but not including `end`.
Tensor arange(const SymInt& end, DType dtype = DType::int64, Device device = current_device());
Tensor arange(const SymInt& start, const SymInt& end, const SymInt& step = 1,
              DType dtype = DType::int64, Device device = current_device());

struct PositionIdsOptions {
  // [B]: each sequence's first position, such as the tokens that it has in a cache.
  std::optional<Tensor> starts = {};
  // int32 or int64.
  DType dtype = DType::int64;
  // By default where the batch or the starts are on a GPU; for a Ragged, else the current device.
  std::optional<Device> device = {};
};

// [B, j]: each token's position in its sequence. The Ragged overload fetches lengths that are on a
// GPU, to size the result; the other takes x's capacity.
JaggedTensor position_ids(const Ragged& ragged, const PositionIdsOptions& options = {});
JaggedTensor position_ids(const JaggedTensor& x, const PositionIdsOptions& options = {});

// As in PositionIdsOptions.
struct SequenceIdsOptions {
  DType dtype = DType::int64;
  std::optional<Device> device = {};
};

// [B, j]: the index of each token's sequence.
JaggedTensor sequence_ids(const Ragged& ragged, const SequenceIdsOptions& options = {});
JaggedTensor sequence_ids(const JaggedTensor& x, const SequenceIdsOptions& options = {});

struct EndTokenOptions {
  // For an empty sequence.
  Scalar fill = 0;
};

// One token of each sequence: [B, j, ...] gives [B, ...].
Tensor first_token(const JaggedTensor& x, const EndTokenOptions& options = {});
Tensor last_token(const JaggedTensor& x, const EndTokenOptions& options = {});

#pragma GCC visibility pop
}  // namespace jagged
