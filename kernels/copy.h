#pragma once

#include <cstdint>

#include "kernels/strided.h"

namespace jagged::kernels {

// Equal sizes, any two dtypes. A source with zero strides makes it a fill.
struct CopyArgs {
  Strided source;
  Strided destination;
};

// The same for the tokens of each sequence. Holes are neither read nor written.
struct CopySequencesArgs {
  Lengths lengths;
  Tokens source;
  Tokens destination;
};

// `padded` is [sequences, width, ...], of the source's dtype, and no sequence exceeds the width.
struct PadArgs {
  Lengths lengths;
  Tokens source;
  Strided padded;
  bool pad_left = false;
  // One element of the source's dtype.
  const std::byte* pad_value = nullptr;
};

}  // namespace jagged::kernels
