#pragma once

#include "jagged/context.h"
#include "jagged/jagged_tensor.h"
#include "kernels/interface/attention/plan_cache.h"
#include "kernels/interface/strided.h"

// Batches as kernels see them. On a GPU these are for use within a launch, and upload the lists of
// a Ragged on the host, once.
namespace jagged {

// `capacity` bounds the tokens of a Ragged on a GPU.
kernels::Lengths lengths_of(const Ragged& ragged, Device device, int64_t capacity);
kernels::Lengths lengths_of(const JaggedTensor& x);

// Sequences that `ragged` places among `capacity` tokens, dimension 0 of `rows` stepping over them.
kernels::Tokens tokens(const kernels::Strided& rows, const Ragged& ragged, Device device,
                       int64_t capacity);
kernels::Tokens tokens(const JaggedTensor& x);

// The values, with the ragged dimension in front.
kernels::Strided token_rows(const JaggedTensor& x);

// `array` with dimension `from` moved forward to `to`.
kernels::Strided move_dim(kernels::Strided array, int64_t from, int64_t to);

// The plans for a pair of batches. The second keeps them: in decoding, that is the one that
// changes.
class PlansOf final : public kernels::PlanCache {
 public:
  PlansOf(const Ragged& first, const Ragged& second, Context::Impl& context)
      : first_(first), second_(second), context_(context) {}

  std::any find_or_make(const Key& key, const Make& make) override;

 private:
  const Ragged& first_;
  const Ragged& second_;
  Context::Impl& context_;
};

}  // namespace jagged
