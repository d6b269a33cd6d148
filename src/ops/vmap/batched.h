#pragma once

#include <optional>
#include <vector>

#include "src/core/tensor/shape.h"
#include "src/ops/array.h"
#include "src/ops/vmap/sequences.h"

namespace jagged {

// A tensor of a mapped function, for all sequences at once. Its carrier has the varying dimensions
// first, and then the features' elements in their order, in any shape:
//
//   shared             [features]
//   no varying size    [B, features]
//   one                [B, j, features]
//   two                [tokens, j, features], the innermost batch of a NestedTensor
//
// So moving a varying dimension, or adding one of size 1, records nothing.
struct Batched {
  static constexpr size_t kMaxVaryingDims = 2;

  Sequences* sequences;
  Array carrier;
  // As the function sees them, but with 1 for a size that has yet to be broadcast.
  Shape sizes;
  bool is_shared = false;

  static Batched shared(Sequences& sequences, const Tensor& x);
  // i64, with no dimension.
  static Batched number(Sequences& sequences, const SymInt& size, Device device);
  // i64[count]: 0, 1, ...
  static Batched iota(Sequences& sequences, const SymInt& count, Device device);

  // How many of the carrier's dimensions are not features.
  int64_t leading() const { return is_shared ? 0 : carrier.batch() != nullptr ? 2 : 1; }
  Dims varying_dims() const { return sequences->varying_dims(sizes); }
  Device device() const { return carrier.device(); }
  // The carrier, with its features in this shape.
  Array with_features(const Shape& features) const;
  // The same with the function's own, and where its dimension `dim` then is.
  std::pair<Array, int64_t> exposing(int64_t dim) const;
  // The carrier as an operand of an elementwise function whose result has these sizes.
  Array lined_up(const Shape& result) const;

  // Of its kind, with another carrier.
  Batched with(Array other, Shape other_sizes) const {
    return {sequences, std::move(other), std::move(other_sizes), is_shared};
  }
  Batched unshared() const;
  Batched broadcast_to(const Shape& target) const;
  Batched permuted(const Dims& order) const;
  Batched moved(int64_t from, int64_t to) const;
  // These give nothing if the carrier's order, or its number of varying dimensions, forbids.
  std::optional<Batched> reshaped(const Shape& target) const;
  // With the dimensions of `ids` in place of `dim`.
  std::optional<Batched> gathered(int64_t dim, const Batched& ids) const;
};

// With 1 where none of them has more.
Shape common_sizes(const std::vector<const Batched*>& operands);

// Calls an elementwise `function` of Arrays.
template <class Function, class... More>
Batched map_elements(const Function& function, const Batched& first, const More&... more) {
  const Shape sizes = common_sizes({&first, &more...});
  return {first.sequences, function(first.lined_up(sizes), more.lined_up(sizes)...), sizes,
          (first.is_shared && ... && more.is_shared)};
}

// Whether dimension `dim` of `from` is dimension `at` of `to`, in a reshape.
bool survives_reshape(const Shape& from, int64_t dim, const Shape& to, int64_t at);

}  // namespace jagged
