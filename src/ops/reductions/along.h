#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "jagged/views.h"
#include "kernels/interface/reductions/segments.h"
#include "src/ops/operand.h"

// What the operations along one dimension share.
namespace jagged {

// `dim` as a number from 0. Throws for the batch's dimension, which would mix sequences.
int64_t feature_or_ragged_dim(std::string_view operation, const JaggedTensor& x, int64_t dim);

// A call along a dimension of a JaggedTensor, in the form that the Ops take: with the ragged
// dimension at 1, unless it is already in front of `dim`. The kernels' order of summation follows
// the sizes behind `dim`, so the number of tokens must not be among those.
class TokensFirst {
 public:
  TokensFirst(std::string_view operation, const JaggedTensor& x, int64_t dim);

  const JaggedTensor& x() const { return x_; }
  int64_t dim() const { return dim_; }
  // A result in the caller's order of dimensions. It may have lost `dim`.
  JaggedTensor restore(const JaggedTensor& result) const;

 private:
  JaggedTensor x_;
  int64_t dim_;
  // Where the caller has the ragged dimension, if it was moved, and else 1.
  int64_t moved_from_ = 1;
};

// An operand as a kernel sees it, for a launch. It is read in place where its strides allow.
class SegmentedInput {
 public:
  // Along `dim`, which counts from 0. If that is the ragged dimension, it is 1.
  SegmentedInput(const Operand& x, int64_t dim);
  // All elements as one segment. A ragged dimension is 1.
  explicit SegmentedInput(const Operand& x);

  const kernels::Segments& segments() const { return segments_; }

 private:
  void view_dense(int64_t first_dim, int64_t end_dim);
  void view_sequences(const JaggedTensor& x);

  // What segments_ points into, which may be a copy.
  Tensor values_;
  kernels::Segments segments_;
};

// Where a launch writes a result.
std::byte* data_of(const Value& result);

}  // namespace jagged
