#include "src/ops/gradient.h"

#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

// The call has decided which sizes are 1, so this records no guard.
bool was_broadcast(const SymInt& own, const SymInt& common) {
  return !own.is_nested() && provably_equal(own, 1) &&
         (common.is_nested() || !provably_equal(common, 1));
}

Array summed_to(Array x, const Array& like) {
  const int64_t added = x.dim() - like.dim();
  const bool becomes_dense = x.batch() != nullptr && like.batch() == nullptr;
  if (becomes_dense) x = sum_along(x, x.jagged().ragged_dim());
  for (int64_t dim = like.batch() != nullptr ? 1 : 0; dim < like.dim(); ++dim) {
    if (was_broadcast(like.size(dim), x.size(added + dim))) x = sum_along(x, added + dim);
  }
  for (int64_t dim = 0; dim < added; ++dim) {
    x = known_equal(x.size(0), 1) ? squeeze(x.dense(), 0) : sum(x.dense(), 0);
  }
  return x;
}

}  // namespace

Array Backward::cotangent(size_t index) const {
  return has_cotangent(index) ? Array(cotangents_[index]) : zeros_as(result(index));
}

void Backward::give(size_t index, const Array& gradient) {
  if (!wants(index)) return;
  const Array like = input(index);
  gradients_[index] = to(summed_to(gradient, like), like.dtype()).value();
}

Values Backward::again(std::initializer_list<Array> first) const {
  Values inputs(call.inputs.begin(), call.inputs.end());
  std::ranges::transform(first, inputs.begin(), &Array::value);
  return jagged::apply(op_, inputs, call.attributes);
}

void no_gradient(Backward& /*backward*/) {}

void pass_gradient(Backward& backward) { backward.give(0, backward.cotangent()); }

// The zeros have the input's holes too, since what a view of a batch spans depends on them.
void part_gradient(Backward& backward) {
  const Array x = backward.input(0);
  Array whole = zeros(x.values().sizes(), x.dtype(), x.device());
  if (const JaggedTensor* batch = x.batch()) {
    whole = JaggedTensor(whole.dense(), batch->ragged(), batch->ragged_dim());
  }
  const Array part(backward.again({whole})[0]);
  if (part.batch() != nullptr) {
    copy_(part.jagged(), backward.cotangent().jagged());
  } else {
    copy_(part.dense(), backward.cotangent().dense());
  }
  // A part that has a Ragged of its own is given as values, which span holes.
  if (backward.results.size() > 1 && !backward.reads_source) {
    whole = gradient_of_tokens(whole.values(), x.jagged().ragged(), x.jagged().ragged_dim());
  }
  backward.give(0, whole);
}

void share_gradient_along(Backward& backward, int64_t dim) {
  SymInt first = 0;
  for (size_t i = 0; i < backward.call.inputs.size(); ++i) {
    const SymInt end = first + backward.input(i).size(dim);
    backward.give(i, [&] {
      return backward.cotangent().visit([&](const auto& g) { return slice(g, dim, first, end); });
    });
    first = end;
  }
}

JaggedTensor gradient_of_tokens(const Tensor& of_values, const Ragged& ragged, int64_t ragged_dim) {
  const auto as_batch = [&](const Tensor& x) { return JaggedTensor(x, ragged, ragged_dim); };
  if (is_known_packed(ragged) &&
      (ragged.device().is_cuda() ||
       known_equal(of_values.size(ragged_dim - 1), ragged.num_tokens()))) {
    return as_batch(of_values);
  }
  // A NaN passes, since it is zero times whatever the hole held.
  const Tensor is_reached = abs(stop_gradient(of_values)) > 0;
  const Array zero = zeros_unless(
      sum(is_reached) > sum(as_batch(is_reached)),
      "a gradient reaches a hole through x.values(); in a loss, use contiguous(x).values()");
  return as_batch(of_values + to(zero.dense(), of_values.dtype()));
}

void check_same_type(std::string_view operation, std::string_view what, const Value& found,
                     const Array& expected) {
  if (!has_elements(found)) {
    fail(operation, "{} must be a tensor like {}", what, expected);
  }
  const Array x(found);
  const Checks checks(operation);
  if (x.batch() != nullptr && expected.batch() != nullptr) {
    check_same_lengths(operation, x.jagged(), expected.jagged());
  }
  if (x.dtype() != expected.dtype() || x.sizes() != expected.sizes()) {
    fail(operation, "{} must be {}, not {}", what, expected, x);
  }
  if (x.device() != expected.device()) {
    fail(operation, "{} must be on {}, not {}", what, expected.device(), x.device());
  }
}

void check_cotangent(size_t index, const Value& cotangent, const Array& result) {
  check_same_type("pullback", fmt::format("the cotangent of result {}", index), cotangent, result);
}

Array broadcast_like(const Array& x, const Array& like) {
  if (like.batch() == nullptr) return expand(x.dense(), like.sizes());
  if (x.batch() != nullptr) return expand(x.jagged(), like.sizes());
  if (x.dim() > 0) return zeros_as(like) + x;
  const JaggedType type = packed_type(like.jagged(), x.dtype());
  return JaggedTensor(expand(x.dense(), type.values.sizes), type.ragged, type.ragged_dim);
}

Array zeros_as(const Array& like) {
  return broadcast_like(zeros({}, like.dtype(), like.device()), like);
}

}  // namespace jagged
