#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/prefetch.h"
#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

// The heads of one sequence in a tensor [tokens, heads, size] or [tokens, heads].
struct SequenceHeads {
  SequenceHeads() = default;
  SequenceHeads(const Tokens& x, int64_t sequence, int64_t first_token = 0)
      : data(x.starts == nullptr ? nullptr : x.rows.at(x.offset(sequence, first_token))),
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

// Tokens of a sequence that lie at one stride, as `heads` numbers them.
struct Run {
  SequenceHeads heads;
  Span tokens;
};

// A sequence's keys or values: one run, or a run in each of its pages.
class SequenceRuns {
 public:
  SequenceRuns(const Tokens& x, const std::optional<PageTable>& table, int64_t sequence)
      : heads_(x, sequence) {
    if (!table) return;
    heads_.data = x.rows.data;
    pages_ = table->row(sequence);
    page_bytes_ = x.sequence_stride * element_size(x.rows.dtype);
    shift_ = table->shift;
  }

  // For the dtype, size and strides.
  const SequenceHeads& layout() const { return heads_; }
  int64_t size() const { return heads_.size; }

  // As many of `tokens`, which is not empty, as lie in one run from its start.
  Run first(Span tokens) const {
    Run run{heads_, tokens};
    if (!pages_.is_given()) return run;
    const int64_t entry = tokens.begin >> shift_;
    const int64_t start = entry << shift_;
    run.heads.data += pages_[entry] * page_bytes_;
    run.tokens = {tokens.begin - start, std::min(tokens.end - start, int64_t{1} << shift_)};
    return run;
  }

  uintptr_t address(int64_t token) const {
    const Run run = first({token, token + 1});
    return address_of(run.heads.data) +
           run.tokens.begin * run.heads.token_stride * element_size(run.heads.dtype);
  }

 private:
  SequenceHeads heads_;
  IntegerList pages_;
  int64_t page_bytes_ = 0;
  int shift_ = 0;
};

struct SequenceOutput {
  SequenceOutput() = default;
  SequenceOutput(const AttentionOutput& output, int64_t sequence, int64_t first_token = 0)
      : values(output.values, sequence, first_token), lse(output.lse, sequence, first_token) {}

  // A chunk's lse is two numbers, the largest score in base 2 and the denominator. Their one sum
  // would lose the denominator beside a large score.
  bool is_chunk() const { return lse.size == 2; }

  SequenceHeads values;
  // Not wanted if its data is null.
  SequenceHeads lse;
};

// Later rows see more keys, as under a causal mask: row r sees none from steps[r] + shift.
struct Staircase {
  // Null if all rows may see the last key.
  const int64_t* steps = nullptr;
  int64_t shift = 0;
};

// One segment of a task. Its queries and outputs count from its first token.
struct Operands {
  int64_t sequence;
  int64_t first_token;
  SequenceHeads query;
  SequenceRuns key;
  SequenceRuns value;
  SequenceOutput output;
  int64_t queries;
  int64_t group;
  int64_t rows;
  // Those that the task covers in the window of any query. The others may have no page.
  Span keys;
  // One per query head, or null.
  const float* sinks;
};

}  // namespace jagged::kernels::cpu
