// Slices and single indices, along dense, batch and ragged dimensions.

#include <algorithm>

#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/op.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kSliced, kStart, kStop, kStep };

// The indices that a call's start:stop:step picks out of `size`.
struct Picked {
  SymInt first;
  SymInt count;
};

// One that depends on data is checked not to be, unless it cannot be positive, as -L.
bool counts_from_end(const SymInt& index) {
  return provably(index, detail::Relation::le, 0) ? !(index >= 0) : index < 0;
}

Picked picked(const Call& call, const SymInt& size) {
  const SymInt& step = call.size(kStep);
  if (step < 1) fail(call.name, "step = {} is not positive", step);
  const auto clamped = [&](const SymInt& bound) {
    return counts_from_end(bound) ? sym_max(bound + size, 0) : sym_min(bound, size);
  };
  const SymInt first = clamped(call.size(kStart));
  const SymInt stop = call.has(kStop) ? clamped(call.size(kStop)) : size;
  return {first, sym_max((stop - first - 1) / step + 1, 0)};
}

Types slice_type(const Call& call) {
  const Operand x(call.inputs[kSliced]);
  const int64_t dim = x.value_dim(call.attribute<int64_t>("dim"));
  const Shape& sizes = x.values().sizes();
  return {x.view(with_size(sizes, dim, picked(call, sizes[dim]).count))};
}

Values view_slice(const Call& call, const Types& types) {
  const Operand x(call.inputs[kSliced]);
  const int64_t dim = x.value_dim(call.attribute<int64_t>("dim"));
  const int64_t first =
      kernels::clamp_bound(call.size(kStart).value(), x.values().sizes()[dim].value());
  const SymInt& count = values_type(types[0]).sizes[dim];
  kernels::Extents strides = detail::Access::impl(x.values()).strides;
  const int64_t offset = first * strides[dim];
  // With one element the step is never taken, and may be large enough to overflow.
  if (count > 1) strides[dim] *= call.size(kStep).value();
  return view_result(call, types[0], strides, offset);
}

// The values of a part of x, and then its Ragged.
Types part_types(const JaggedTensor& x, const SymInt& batch_size) {
  return {TensorType{x.dtype(), with_size(x.values().sizes(), x.ragged_dim() - 1, kSizeFromData)},
          RaggedType{batch_size, x.ragged().device()}};
}

Tensor token_range(const JaggedTensor& x, int64_t first, int64_t count) {
  const Tensor& values = x.values();
  const int64_t dim = x.ragged_dim() - 1;
  return view_of(values, with_size(values.sizes(), dim, count), strided(values).strides,
                 first * values.strides()[dim]);
}

// The sequences at `starts`, over just the tokens that they span, so that adjacent ones are packed.
Values part_of(const JaggedTensor& x, std::vector<int64_t> starts, std::vector<int64_t> lengths) {
  const int64_t first = starts.empty() ? 0 : starts.front();
  starts.push_back(starts.empty() ? 0 : starts.back() + lengths.back());
  for (int64_t& start : starts) start -= first;
  const Tensor values = token_range(x, first, starts.back());
  return {values, with_offsets(make_ragged(std::move(lengths)), std::move(starts))};
}

Types slice_batch_type(const Call& call) {
  const JaggedTensor& x = call.jagged(kSliced);
  return part_types(x, picked(call, x.size(0)).count);
}

Values view_batch_slice(const Call& call, const Types& /*types*/) {
  const JaggedTensor& x = call.jagged(kSliced);
  const auto [first, count] = picked(call, x.size(0));
  std::vector<int64_t> starts(count.value());
  std::vector<int64_t> lengths(count.value());
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int64_t sequence = first.value() + i * call.size(kStep).value();
    starts[i] = host_offsets(x.ragged())[sequence];
    lengths[i] = host_lengths(x.ragged())[sequence];
  }
  return part_of(x, std::move(starts), std::move(lengths));
}

Types slice_each_type(const Call& call) {
  const JaggedTensor& x = call.jagged(kSliced);
  if (call.size(kStep) != 1) {
    fail(call.name, "the ragged dimension of {} takes step = 1, not {}", x, call.size(kStep));
  }
  return part_types(x, x.size(0));
}

Values view_slice_of_each(const Call& call, const Types& /*types*/) {
  const JaggedTensor& x = call.jagged(kSliced);
  const Ragged& ragged = x.ragged();
  const kernels::SliceOfEach rule{
      {x.size(0).value(), ragged.offsets().data<int64_t>(), ragged.lengths().data<int64_t>()},
      call.size(kStart).value(),
      call.has(kStop) ? call.size(kStop).value() : kMaxElements};
  const int64_t most_each =
      std::min(rule.stop >= 0 ? rule.stop : kMaxElements,
               rule.start < 0 ? -std::max(rule.start, -kMaxElements) : kMaxElements);
  const int64_t most =
      std::min(most_each, kMaxElements / std::max<int64_t>(rule.whole.count, 1) + 1) *
      rule.whole.count;
  const Ragged sliced =
      build_ragged(call, {.formula = rule,
                          .count = rule.whole.count,
                          .device = ragged.device(),
                          .length_bound = std::min(length_bound(ragged), most_each),
                          .token_bound = std::min(token_bound(ragged), most)});
  if (ragged.device().is_cuda()) return {x.values(), sliced};
  const std::vector<int64_t>& offsets = host_offsets(sliced);
  return part_of(x, {offsets.begin(), offsets.end() - 1}, host_lengths(sliced));
}

template <class AnyTensor>
SymInt wrap_index(const AnyTensor& x, int64_t dim, const SymInt& index) {
  const Checks checks("select");
  const SymInt size = x.size(dim);
  if (index < -size || index >= size) {
    fail("select", "index {} is out of range for dimension {} of {}", index, dim, x);
  }
  return counts_from_end(index) ? index + size : index;
}

// Throws unless every sequence has at least so many tokens.
void check_all_reach(std::string_view operation, const JaggedTensor& x, const SymInt& tokens) {
  const Checks checks(operation);
  if (x.min_seqlen() < tokens * sym_min(x.size(0), 1)) {
    const Ragged example = example_on_host(x.ragged());
    const std::vector<int64_t>& lengths = host_lengths(example);
    fail(operation, "it needs {} tokens, but sequence {} has {}; slice takes those that there are",
         tokens, std::ranges::min_element(lengths) - lengths.begin(), x.min_seqlen());
  }
}

template <class AnyTensor>
AnyTensor narrow_along(const AnyTensor& x, int64_t dim, const SymInt& start, const SymInt& length) {
  dim = wrap_dim("narrow", x, dim);
  const bool is_from_end = counts_from_end(start);
  const SymInt needed = is_from_end ? -start : start + length;
  if (const Checks checks("narrow"); length < 0 || (is_from_end && length > needed) ||
                                     (!x.size(dim).is_nested() && needed > x.size(dim))) {
    fail("narrow", "start = {} and length = {} do not fit dimension {} of {}", start, length, dim,
         x);
  }
  if constexpr (std::same_as<AnyTensor, JaggedTensor>) {
    if (dim == x.ragged_dim()) check_all_reach("narrow", x, needed);
  }
  const bool reaches_end = is_from_end && length == needed;
  return slice(x, dim, start, reaches_end ? std::nullopt : std::optional(start + length));
}

Types sequence_type(const Call& call) {
  const JaggedTensor& x = call.jagged(0);
  wrap_index(x, 0, call.size(1));
  const SymInt length = is_known_one(x.size(0)) ? x.ragged().num_tokens() : kSizeFromData;
  return {TensorType{x.dtype(), with_size(x.values().sizes(), x.ragged_dim() - 1, length)}};
}

Values view_sequence(const Call& call, const Types& /*types*/) {
  const JaggedTensor& x = call.jagged(0);
  const int64_t index = wrap_index(x, 0, call.size(1)).value();
  return {token_range(x, host_offsets(x.ragged())[index], host_lengths(x.ragged())[index])};
}

}  // namespace

constexpr Op kSlice = {
    .name = "slice",
    .inputs = {in::array("x"), in::size("start"), in::size("stop").optional(), in::size("step")},
    .attributes = {attr<int64_t>("dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .along = "dim",
    .shape_rule = slice_type,
    .try_view = view_slice,
    .gradient = part_gradient,
    .vmap = vmap_slice,
};

constexpr Op kSliceBatch = {
    .name = "slice.batch",
    .inputs = {in::batch("x"), in::size("start"), in::size("stop").optional(), in::size("step")},
    .effects = Effects::none,
    .shape_rule = slice_batch_type,
    .try_view = view_batch_slice,
    .gradient = part_gradient,
};

constexpr Op kSliceEach = {
    .name = "slice.each",
    .inputs = {in::batch("x"), in::size("start"), in::size("stop").optional(), in::size("step")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = slice_each_type,
    .try_view = view_slice_of_each,
    .gradient = part_gradient,
};

constexpr Op kSequence = {
    .name = "select.sequence",
    .inputs = {in::batch("x"), in::size("index")},
    .effects = Effects::none,
    .shape_rule = sequence_type,
    .try_view = view_sequence,
    .gradient = part_gradient,
    .vmap = vmap_reshape,
};

Tensor slice(const Tensor& x, Dim dim, const SymInt& start, const std::optional<SymInt>& stop,
             const SymInt& step) {
  return apply<Tensor>(kSlice, {x, start, optional_value(stop), step},
                       {{"dim", wrap_dim("slice", x, dim)}});
}

JaggedTensor slice(const JaggedTensor& x, Dim dim, const SymInt& start,
                   const std::optional<SymInt>& stop, const SymInt& step) {
  dim = wrap_dim("slice", x, dim);
  if (dim != 0 && dim != x.ragged_dim()) {
    return apply<JaggedTensor>(kSlice, {x, start, optional_value(stop), step},
                               {{"dim", int64_t{dim}}});
  }
  const Values inputs = {dim == 0 ? with_host_lengths(x) : x, start, optional_value(stop), step};
  const Values part = jagged::apply(dim == 0 ? kSliceBatch : kSliceEach, inputs);
  return {std::get<Tensor>(part[0]), std::get<Ragged>(part[1]), x.ragged_dim()};
}

Tensor select(const Tensor& x, Dim dim, const SymInt& index) {
  dim = wrap_dim("select", x, dim);
  const SymInt first = wrap_index(x, dim, index);
  return squeeze(slice(x, dim, first, first + 1), dim);
}

JaggedTensor select(const JaggedTensor& x, Dim dim, const SymInt& index) {
  dim = wrap_dim("select", x, dim);
  if (dim == 0) fail("select", "one sequence of {} is a dense tensor; use x[{}]", x, index);
  if (dim == x.ragged_dim()) {
    fail("select", "one token of each of {} is a dense tensor; write select(x, kRaggedDim, {})", x,
         index);
  }
  const SymInt first = wrap_index(x, dim, index);
  return squeeze(slice(x, dim, first, first + 1), dim);
}

Tensor select(const JaggedTensor& x, BatchDim /*dim*/, const SymInt& index) { return x[index]; }

Tensor select(const JaggedTensor& x, RaggedDim /*dim*/, const SymInt& index) {
  check_all_reach("select", x, counts_from_end(index) ? -index : index + 1);
  return first_token(slice(x, x.ragged_dim(), index));
}

Tensor narrow(const Tensor& x, Dim dim, const SymInt& start, const SymInt& length) {
  return narrow_along(x, dim, start, length);
}

JaggedTensor narrow(const JaggedTensor& x, Dim dim, const SymInt& start, const SymInt& length) {
  return narrow_along(x, dim, start, length);
}

Tensor Tensor::operator[](const SymInt& index) const { return select(*this, 0, index); }

Tensor JaggedTensor::operator[](const SymInt& index) const {
  return apply<Tensor>(kSequence, {with_host_lengths(*this), index});
}

}  // namespace jagged
