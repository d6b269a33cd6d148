#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "jagged/views.h"

namespace jagged {

// A view with dimension `from` at `to`, and the others in their order.
template <class AnyTensor>
AnyTensor with_dim_moved(const AnyTensor& x, int64_t from, int64_t to) {
  if (from == to) return x;
  std::vector<int64_t> dims(x.dim());
  std::iota(dims.begin(), dims.end(), 0);
  dims.erase(dims.begin() + from);
  dims.insert(dims.begin() + to, from);
  return permute(x, dims);
}

}  // namespace jagged
