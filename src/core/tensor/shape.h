#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "jagged/sym_int.h"
#include "kernels/interface/strided.h"
#include "src/core/runtime/fail.h"

namespace jagged {

using kernels::kMaxElements;
using Dims = std::vector<int64_t>;

// Throws unless `sizes` can be those of a dense tensor.
void check_sizes(std::string_view operation, const Shape& sizes);

// Equal in every call of a trace. It records no guard.
bool known_equal(const SymInt& a, const SymInt& b);
// The same, but it also draws on what the guards so far imply.
bool provably_equal(const SymInt& a, const SymInt& b);
bool provably(const SymInt& a, detail::Relation relation, const SymInt& b);
// As ==, but a trace records only a yes. So the code that follows a no must not rely on it.
bool equal_in_example(const SymInt& a, const SymInt& b);
bool depends_on_data(const SymInt& size);
// The example's value, or a guess if it depends on data. It records no guard.
int64_t estimate(const SymInt& size);

// Broadcasting, with no guard that would make a size of 1 special where it need not be.
bool broadcasts_to(const SymInt& from, const SymInt& to);
std::optional<SymInt> broadcast_size(const SymInt& a, const SymInt& b);

SymInt product(std::span<const SymInt> sizes);

// `dim` of `x` as a number from 0. `spare` admits that many places past the last dimension.
template <class AnyTensor>
int64_t wrap_dim(std::string_view operation, const AnyTensor& x, int64_t dim, int64_t spare = 0) {
  const int64_t count = x.dim() + spare;
  if (dim < -count || dim >= count) fail(operation, "dimension {} is out of range for {}", dim, x);
  return dim < 0 ? dim + count : dim;
}

// The same for several, in rising order.
template <class AnyTensor>
Dims wrap_dims(std::string_view operation, const AnyTensor& x, Dims dims) {
  for (int64_t& dim : dims) dim = wrap_dim(operation, x, dim);
  std::ranges::sort(dims);
  if (const auto twice = std::ranges::adjacent_find(dims); twice != dims.end()) {
    fail(operation, "dimension {} of {} is named twice", *twice, x);
  }
  return dims;
}

inline Shape with_size(Shape sizes, int64_t dim, const SymInt& size) {
  sizes[dim] = size;
  return sizes;
}

inline bool is_known_one(const SymInt& size) { return known_equal(size, 1); }

// `sizes` after as many ones as make `rank`.
Shape with_rank(const Shape& sizes, size_t rank);

// `sizes` with dimensions `begin` up to `end` replaced by `replacement`.
Shape splice(const Shape& sizes, int64_t begin, int64_t end, const Shape& replacement);

}  // namespace jagged
