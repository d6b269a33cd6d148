#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "jagged/jagged_tensor.h"
#include "jagged/ragged.h"
#include "jagged/scalar.h"
#include "jagged/tensor.h"

namespace jagged {
#pragma GCC visibility push(default)

// The side of each sequence that the padding is on.
enum class Side : uint8_t { right, left };

struct ToPaddedOptions {
  Scalar pad_value = 0;
  // The padded width; by default that of the longest sequence.
  std::optional<SymInt> length = {};
  Side side = Side::right;
  // Keeps the first `length` tokens of a longer sequence, which is otherwise an error.
  bool truncate = false;
};

// Copies [B, j, ...] to [B, length, ...]. The ragged dimension keeps its place.
Tensor to_padded(const JaggedTensor& x, const ToPaddedOptions& options = {});

// As in ToPaddedOptions.
struct PaddingMaskOptions {
  std::optional<SymInt> length = {};
  Side side = Side::right;
  bool truncate = false;
};

// bool[B, length]: true where to_padded puts a token.
Tensor padding_mask(const Ragged& ragged, const PaddingMaskOptions& options = {});

struct FromPaddedOptions {
  Side side = Side::right;
};

// Copies the tokens of [B, L, ...] into a packed [B, j, ...]. `narrow` gives a view instead.
JaggedTensor from_padded(const Tensor& padded, const Ragged& ragged,
                         const FromPaddedOptions& options = {});
JaggedTensor from_padded(const Tensor& padded, const Indices& lengths,
                         const FromPaddedOptions& options = {});

// Makes from_padded(padded, {0}) mean lengths, not a Ragged.
inline JaggedTensor from_padded(const Tensor& padded, std::initializer_list<SymInt> lengths,
                                const FromPaddedOptions& options = {}) {
  return from_padded(padded, Indices(lengths), options);
}

// The same for a bool or integer mask [B, L] that is 1 on tokens and 0 on padding. Each row's
// tokens must be adjacent; the padding may be on either side.
JaggedTensor from_padded_mask(const Tensor& padded, const Tensor& mask);

#pragma GCC visibility pop
}  // namespace jagged
