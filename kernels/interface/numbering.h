#pragma once

#include <cstdint>
#include <limits>

#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "kernels/interface/fault.h"
#include "kernels/interface/integer_list.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

// Kernels that write integers by rule. Their destinations are 1-D, contiguous, and int32 or int64.
namespace jagged::kernels {

// Entry i is start + i * step, which the dtype can hold.
struct ArangeArgs {
  int64_t start = 0;
  int64_t step = 1;
  Strided destination;

  // The product alone may overflow.
  constexpr int64_t at(int64_t i) const {
    return static_cast<int64_t>(static_cast<uint64_t>(start) +
                                static_cast<uint64_t>(i) * static_cast<uint64_t>(step));
  }
};
JAGGED_DECLARE_KERNEL(arange, ArangeArgs);

// For each token of a packed batch, its position or else its sequence.
struct NumberTokensArgs {
  Lengths lengths;
  bool by_position = true;
  // Optional: each sequence's first position.
  IntegerList starts = {};
  Strided destination;

  constexpr int64_t first(int64_t sequence) const {
    return by_position ? (starts.is_given() ? starts[sequence] : 0) : sequence;
  }
  constexpr int64_t step() const { return by_position ? 1 : 0; }

  // On the host this is asked before the launch; a GPU's kernel asks it itself.
  constexpr Fault check(int64_t sequence) const {
    if (!by_position) return {};
    const int64_t start = first(sequence);
    const int64_t length = lengths.lengths[sequence];
    const int64_t limit = IndexDTypes::visit(
        destination.dtype, []<class T>(T) -> int64_t { return std::numeric_limits<T>::max(); });
    if (start < 0) return {Problem::negative_start, {sequence, start}};
    if (length > 0 && length - 1 > limit - start) {
      return {Problem::position_past_limit, {sequence, length, start, limit}};
    }
    return {};
  }
};
JAGGED_DECLARE_KERNEL(number_tokens, NumberTokensArgs);

}  // namespace jagged::kernels
