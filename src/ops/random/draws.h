#pragma once

#include <string_view>

#include "jagged/random.h"
#include "src/ops/array.h"

namespace jagged {

// As in kernels::RandomArgs.
struct Distribution {
  bool is_normal = false;
  int64_t bits = 24;
};

// float32, in the shape of `like`.
Array draws(std::string_view operation, const Array& like, const Tensor& seeds,
            const RandomOptions& options, const Distribution& distribution);

}  // namespace jagged
