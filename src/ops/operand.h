#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/interface/strided.h"
#include "src/core/runtime/fail.h"
#include "src/ir/op.h"

namespace jagged {

// An input that is a Tensor or a JaggedTensor. A token-wise operation is written once against this,
// as a dense operation on packed values. It refers to the Value that it is given.
class Operand {
 public:
  explicit Operand(const Value& value)
      : batch_(std::get_if<JaggedTensor>(&value)),
        values_(batch_ != nullptr ? batch_->values() : std::get<Tensor>(value)) {}

  // Null for a Tensor.
  const JaggedTensor* batch() const { return batch_; }
  // With the holes.
  const Tensor& values() const { return values_; }
  // Dimension `dim`, which is not a batch's first, among the values'.
  int64_t value_dim(int64_t dim) const { return batch_ != nullptr ? dim - 1 : dim; }
  DType dtype() const { return values_.dtype(); }
  int64_t dim() const { return values_.dim() + (batch_ != nullptr ? 1 : 0); }

  // For shape rules.

  // Those of packed_values().
  Shape value_sizes() const;
  // Where dimension `dim` is among the values'. Throws for a batch's first and ragged dimensions.
  int64_t feature_dim(std::string_view operation, int64_t dim) const;
  // The type of a result with the same sequences. `tokens_moved_by` is for one that gains or loses
  // dimensions in front of the ragged one.
  Type result(DType dtype) const { return result(dtype, value_sizes()); }
  Type result(DType dtype, Shape value_sizes, int64_t tokens_moved_by = 0) const;

  // The type of a view, which keeps the holes.
  Type view(Shape value_sizes, int64_t tokens_moved_by = 0) const;

  // For launches.

  // The values, at any strides, with no hole in front of a token: a copy only if there is one. With
  // lengths on a GPU alone, spare tokens may follow, which hold anything and must raise nothing.
  Tensor packed_values() const;

  friend std::string describe(const Operand& x);

 private:
  const JaggedTensor* batch_;
  const Tensor& values_;
};

// For a launch whose own kernels do not read the offsets: reports those on a GPU that are invalid
// or pass x's capacity. packed_values() does this.
void check_offsets_on_gpu(const JaggedTensor& x);

// The result of a call that is a view of its first input, with these strides for the values.
Values view_result(const Call& call, const Type& type, const kernels::Extents& strides,
                   int64_t offset = 0);

// Throws if x, a tensor or an Operand, is of a storage dtype, and tells the caller to cast it to
// `needed`. A shape rule calls this for each input whose values it reads and does not just move.
template <class AnyTensor>
void check_computable(std::string_view operation, const AnyTensor& x, DType needed) {
  if (detail::traits_of(x.dtype()).is_storage_only) {
    fail(operation, "{} has a dtype that is only for storage; convert it with to(x, DType::{})", x,
         detail::traits_of(needed).name);
  }
}

// Throws unless x is float32, float16 or bfloat16. `what` names it in the message.
void check_floating(std::string_view operation, std::string_view what, const Operand& x);

// The dtype that PyTorch gives to the sum of two tensors.
DType promote_types(DType a, DType b);

// Of a batch [B, j, H, D] or [B, H, j, D].
inline SymInt head_count(const JaggedTensor& x) { return x.size(x.ragged_dim() == 1 ? 2 : 1); }

}  // namespace jagged
