// Adding a token to each sequence is cat with a batch of one-token sequences.

#include "jagged/batching.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/fill_value.h"
#include "src/ops/views/expand.h"
#include "src/ops/views/move_dim.h"

namespace jagged {
namespace {

JaggedTensor one_token_each(std::string_view operation, const JaggedTensor& x,
                            const Tensor& token) {
  const Checks checks(operation);
  const int64_t ragged_dim = x.ragged_dim();
  const Shape sizes =
      splice(splice(x.values().sizes(), ragged_dim - 1, ragged_dim, {}), 0, 0, {x.size(0)});
  if (!is_expandable(token.sizes(), sizes)) {
    fail(operation, "{} does not broadcast to {}, one token for each sequence of {}", token, sizes,
         x);
  }
  return with_dim_moved(from_dense(unsqueeze(expand(token, sizes), 1)), 1, ragged_dim);
}

}  // namespace

JaggedTensor prepend_token(const JaggedTensor& x, const Tensor& token) {
  return cat({one_token_each("prepend_token", x, token), x}, x.ragged_dim());
}

JaggedTensor prepend_token(const JaggedTensor& x, const Scalar& token) {
  return prepend_token(x, checked_scalar("prepend_token", "token", token, x.values()));
}

JaggedTensor append_token(const JaggedTensor& x, const Tensor& token) {
  return cat({x, one_token_each("append_token", x, token)}, x.ragged_dim());
}

JaggedTensor append_token(const JaggedTensor& x, const Scalar& token) {
  return append_token(x, checked_scalar("append_token", "token", token, x.values()));
}

}  // namespace jagged
