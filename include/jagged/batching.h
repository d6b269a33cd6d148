#pragma once

#include <optional>
#include <vector>

#include "jagged/dim_list.h"
#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "jagged/scalar.h"
#include "jagged/tensor.h"

// Lists of indices or counts may be on the CPU, or on x's device.
namespace jagged {
#pragma GCC visibility push(default)

struct IndexSelectOptions {
  // The result has at most this many tokens. It spares a wait for lengths or indices on a GPU.
  std::optional<SymInt> token_bound = {};
};

// Copies the given indices of `dim`, in any order and with repeats. Along a JaggedTensor's
// dimension 0 they are sequences; its ragged dimension takes none.
Tensor index_select(const Tensor& x, Dim dim, const Indices& indices);
JaggedTensor index_select(const JaggedTensor& x, Dim dim, const Indices& indices,
                          const IndexSelectOptions& options = {});

// For each element of `index`, x's element at that position along `dim`, and at the same along the
// others, where `index` may be smaller. Along dimension 1 a batch may meet a dense [B, N, ...].
Tensor gather(const Tensor& x, Dim dim, const Tensor& index);
Tensor gather(const JaggedTensor& x, Dim dim, const Tensor& index);
JaggedTensor gather(const Tensor& x, Dim dim, const JaggedTensor& index);
JaggedTensor gather(const JaggedTensor& x, Dim dim, const JaggedTensor& index);

// A copy with these dimensions in reverse. Along the ragged one, each sequence is reversed.
Tensor flip(const Tensor& x, const DimList& dims);
JaggedTensor flip(const JaggedTensor& x, const DimList& dims);

// A copy of x to whose index indices[i] of `dim` is added the source's index i, for floats.
// Repeated indices add up in their order, in float32.
Tensor index_add(const Tensor& x, Dim dim, const Indices& indices, const Tensor& source);

// Joins parts along `dim`, promoting their dtypes. Along dimension 0 batches follow each other;
// along the ragged dimension, each sequence is joined with those of the same index.
Tensor cat(const std::vector<Tensor>& parts, Dim dim = 0);
JaggedTensor cat(const std::vector<JaggedTensor>& parts, Dim dim = 0);

// Joins parts of one shape along a new dimension. In front of batches, use nested_tensor.
Tensor stack(const std::vector<Tensor>& parts, Dim dim = 0);
JaggedTensor stack(const std::vector<JaggedTensor>& parts, Dim dim);

// Adds one token to each sequence. It broadcasts to the shape of first_token(x).
JaggedTensor prepend_token(const JaggedTensor& x, const Tensor& token);
JaggedTensor prepend_token(const JaggedTensor& x, const Scalar& token);
JaggedTensor append_token(const JaggedTensor& x, const Tensor& token);
JaggedTensor append_token(const JaggedTensor& x, const Scalar& token);

struct SplitSequences {
  JaggedTensor head;
  JaggedTensor tail;
};

// The first counts[i] tokens of each sequence, and the rest, as views.
SplitSequences split_sequences(const JaggedTensor& x, const Indices& counts);

// Copies the tokens where `mask`, bool[B, j], is true. On a GPU, the new lengths live there.
JaggedTensor masked_select(const JaggedTensor& x, const JaggedTensor& mask);

// Views of consecutive sequences, as many in each as fit in `max_tokens`. A longer sequence goes
// alone, and is never cut.
std::vector<JaggedTensor> split_by_tokens(const JaggedTensor& x, const SymInt& max_tokens);

#pragma GCC visibility pop
}  // namespace jagged
