#include "src/ops/gradient.h"

#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

// The call has decided which sizes are 1, so this records no guard.
bool was_stretched(const SymInt& own, const SymInt& common) {
  return !own.is_nested() && provably_equal(own, 1) &&
         (common.is_nested() || !provably_equal(common, 1));
}

Array summed_to(Array x, const Array& like) {
  const int64_t added = x.dim() - like.dim();
  const bool becomes_dense = x.batch() != nullptr && like.batch() == nullptr;
  if (becomes_dense) x = sum_along(x, x.jagged().ragged_dim());
  for (int64_t dim = like.batch() != nullptr ? 1 : 0; dim < like.dim(); ++dim) {
    if (was_stretched(like.size(dim), x.size(added + dim))) x = sum_along(x, added + dim);
  }
  for (int64_t dim = 0; dim < added; ++dim) {
    x = known_equal(x.size(0), 1) ? squeeze(x.dense(), 0) : sum(x.dense(), 0);
  }
  return x;
}

Types alias_type(const Call& call) {
  const Operand x(call.inputs[0]);
  return {x.view(x.values().sizes())};
}

Values view_alias(const Call& call, const Types& /*types*/) { return {call.inputs[0]}; }

}  // namespace

constexpr Op kAlias = {
    .name = "alias",
    .inputs = {in::array("x")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = alias_type,
    .try_view = view_alias,
    .gradient = pass_gradient,
    .vmap = vmap_elements,
};

constexpr Op kStopGradient = {
    .name = "stop_gradient",
    .inputs = {in::array("x")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = alias_type,
    .try_view = view_alias,
    .gradient = no_gradient,
    .vmap = vmap_elements,
};

Tensor stop_gradient(const Tensor& x) { return apply<Tensor>(kStopGradient, {x}); }
JaggedTensor stop_gradient(const JaggedTensor& x) {
  return apply<JaggedTensor>(kStopGradient, {x});
}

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

Array stretched_to(const Array& x, const Array& like) {
  if (like.batch() == nullptr) return expand(x.dense(), like.sizes());
  if (x.batch() != nullptr) return expand(x.jagged(), like.sizes());
  if (x.dim() > 0) return zeros_as(like) + x;
  const JaggedType type = packed_type(like.jagged(), x.dtype());
  return JaggedTensor(expand(x.dense(), type.values.sizes), type.ragged, type.ragged_dim);
}

Array zeros_as(const Array& like) {
  return stretched_to(zeros({}, like.dtype(), like.device()), like);
}

JaggedTensor with_lengths_of(const JaggedTensor& x, const Ragged& ragged) {
  return {contiguous(x).values(), ragged.packed(), x.ragged_dim()};
}

Tensor placed_in_zeros(const JaggedTensor& x, const Ragged& places, const SymInt& capacity) {
  const bool is_on_host = !places.device().is_cuda() && !x.ragged().device().is_cuda();
  if (is_on_host && is_known_packed(places) && known_equal(capacity, places.num_tokens())) {
    return contiguous(x).values();
  }
  Tensor buffer =
      zeros(with_size(x.values().sizes(), x.ragged_dim() - 1, capacity), x.dtype(), x.device());
  copy_(JaggedTensor(buffer, places, x.ragged_dim()), x);
  return buffer;
}

Tensor packed_rows(const Array& x, const Array& like) {
  if (x.batch() == nullptr) return x.dense();
  return placed_in_zeros(x.jagged(), like.jagged().ragged().packed(),
                         packed_capacity(like.jagged()));
}

Tensor scattered_rows(const Shape& sizes, int64_t dim, const Array& ids, const Array& rows) {
  const Tensor list = flatten(packed_rows(ids, ids));
  const Tensor source = reshape(packed_rows(rows, ids), with_size(sizes, dim, list.size(0)));
  return index_add(expand(zeros({}, rows.dtype(), rows.device()), sizes), dim, list, source);
}

// Scatters into the packed values, taken as one list.
Array scattered_elements(const Value& x, int64_t dim, const Array& index, const Array& g) {
  const Array whole(x);
  const Operand operand(x);
  const Shape sizes = operand.value_sizes();
  const int64_t along = operand.value_dim(dim);
  const SymInt width = product(std::span(sizes).subspan(along + 1));
  const auto counted = [&](const SymInt& end) { return arange(end, DType::int64, whole.device()); };

  // Both count rows of `width` elements.
  Tensor rows;
  Tensor gradients;
  if (whole.is_ragged_in(dim) || index.is_ragged_in(dim)) {
    const SymInt count = whole.size(0);
    const Tensor starts =
        whole.batch() == nullptr ? counted(count) * sizes[1] : first_tokens(whole.jagged());
    rows = packed_rows(index + view(starts, with_size(Shape(whole.dim(), 1), 0, count)), index);
    rows = reshape(
        rows, {product(std::span(rows.sizes()).first(index.batch() != nullptr ? 1 : 2)), width});
    gradients = packed_rows(g, index);
  } else {
    const SymInt planes = product(std::span(sizes).first(along));
    rows = reshape(packed_rows(index, whole), {planes, index.size(dim), width}) +
           view(counted(planes), {planes, 1, 1}) * sizes[along];
    gradients = packed_rows(g, whole);
  }
  // Spare tokens add zeros to row 0, which an empty list would lack.
  const Tensor list =
      scattered_rows({product(sizes) + width}, 0, rows * width + counted(width), gradients);
  const Tensor values = view(slice(list, 0, 0, product(sizes)), sizes);
  if (whole.batch() == nullptr) return values;
  return JaggedTensor(values, whole.jagged().ragged().packed(), whole.jagged().ragged_dim());
}

}  // namespace jagged
