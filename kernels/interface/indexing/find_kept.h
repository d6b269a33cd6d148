#pragma once

#include <cstdint>

#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

// Lists the tokens of a batch that a mask keeps.
struct FindKeptArgs {
  Lengths lengths;
  // Only where its sequences start is read.
  Tokens batch;
  // One bool for each token.
  Tokens mask;
  // Where each kept token is in the batch's values, in order. It has room for all tokens.
  int64_t* kept = nullptr;
  // How many each sequence keeps; negative if a GPU finds the offsets invalid.
  int64_t* counts = nullptr;

  constexpr bool keeps(int64_t sequence, int64_t token) const {
    return mask.rows.data[mask.offset(sequence, token)] != std::byte{0};
  }
};
JAGGED_DECLARE_KERNEL(find_kept, FindKeptArgs);

}  // namespace jagged::kernels
