#pragma once

#include <cstdint>

#include "kernels/attention.h"

namespace jagged::kernels::cpu {

// The heads of one sequence in a tensor [tokens, heads, size] or [tokens, heads].
struct SequenceHeads {
  SequenceHeads() = default;
  SequenceHeads(const Tokens& x, int64_t sequence)
      : data(x.starts == nullptr ? nullptr : x.rows.at(x.offset(sequence, 0))),
        dtype(x.rows.dtype),
        token_stride(x.rows.strides[0]),
        head_stride(x.rows.strides[1]),
        feature_stride(x.rows.sizes[2] == 1 ? 1 : x.rows.strides[2]),
        size(x.rows.sizes[2]) {}

  template <class T>
  T* at(int64_t token, int64_t head) const {
    return reinterpret_cast<T*>(data) + token * token_stride + head * head_stride;
  }

  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
  int64_t feature_stride = 1;
  int64_t size = 0;
};

struct SequenceOutput {
  SequenceOutput() = default;
  SequenceOutput(const AttentionOutput& output, int64_t sequence)
      : values(output.values, sequence), lse(output.lse, sequence) {}

  SequenceHeads values;
  // Not wanted if its data is null.
  SequenceHeads lse;
};

// One sequence of a task.
struct Operands {
  SequenceHeads query;
  SequenceHeads key;
  SequenceHeads value;
  SequenceOutput output;
  int64_t queries;
  int64_t group;
  int64_t rows;
  // Where the first query stands among the keys.
  int64_t first_position;
  // Those that the sequence has and the task covers.
  Span keys;
  // One per query head, or null.
  const float* sinks;
};

}  // namespace jagged::kernels::cpu
