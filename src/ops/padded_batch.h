#pragma once

#include <string_view>

#include "jagged/tensor.h"
#include "src/core/fail.h"

namespace jagged {

// Throws unless `padded` is [B, L, ...].
inline void check_padded(std::string_view operation, const Tensor& padded) {
  if (padded.dim() < 2) fail(operation, "a dense batch is [B, L, ...], not {}", padded);
}

// Throws unless it also has `count` sequences, as `what` does.
inline void check_padded(std::string_view operation, const Tensor& padded, std::string_view what,
                         const SymInt& count) {
  check_padded(operation, padded);
  if (padded.size(0) != count) {
    fail(operation, "{} has {} sequences, but there are {} {}", padded, padded.size(0), count,
         what);
  }
}

}  // namespace jagged
