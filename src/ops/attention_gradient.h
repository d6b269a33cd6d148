#pragma once

#include "src/ops/gradient.h"

namespace jagged {

// For a call on contiguous keys, with its log-sum-exp.
void attention_gradient(Backward& backward);

}  // namespace jagged
