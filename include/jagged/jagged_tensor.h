#pragma once

#include <cstdint>
#include <iosfwd>

#include "jagged/dim.h"
#include "jagged/dtype.h"
#include "jagged/nested_int.h"
#include "jagged/ragged.h"
#include "jagged/sym_int.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// A batch of sequences of different lengths: [B, j, ...] over values [tokens, ...]. Copying one
// copies the handle.
class JaggedTensor {
 public:
  // f32[0, j].
  JaggedTensor() = default;

  // Shares `values`, whose dimension `ragged_dim - 1` holds the tokens. Tokens that belong to no
  // sequence are holes: no operation reads them. The Ragged is on the CPU or on the values' device.
  JaggedTensor(Tensor values, Ragged ragged, Dim ragged_dim = 1);

  // The buffer that offsets() indexes, holes included.
  const Tensor& values() const { return values_; }
  const Ragged& ragged() const { return ragged_; }
  int64_t ragged_dim() const { return ragged_dim_; }

  Tensor offsets() const { return ragged_.offsets(); }
  Tensor lengths() const { return ragged_.lengths(); }
  SymInt min_seqlen() const { return ragged_.min_seqlen(); }
  SymInt max_seqlen() const { return ragged_.max_seqlen(); }
  NestedInt nested_int() const { return ragged_.nested_int(); }

  DType dtype() const { return values_.dtype(); }
  Device device() const { return values_.device(); }
  int64_t dim() const { return values_.dim() + 1; }
  // The ragged dimension's size is the nested int.
  Shape sizes() const;
  SymInt size(Dim dim) const;
  // Without the holes.
  SymInt numel() const;

  bool has_holes() const;
  // No holes, and row-major values.
  bool is_contiguous() const { return !has_holes() && values_.is_contiguous(); }

  // One sequence, as a view, in constant time.
  Tensor operator[](const SymInt& index) const;

 private:
  Tensor values_;
  Ragged ragged_;
  int64_t ragged_dim_ = 1;
};

// Prints the type and the sequences, with the middle of a large batch left out.
std::ostream& operator<<(std::ostream& stream, const JaggedTensor& tensor);

#pragma GCC visibility pop
}  // namespace jagged
