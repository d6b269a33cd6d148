// The ways to build a Ragged from the caller's lists.

#include <algorithm>

#include "src/core/runtime/fail.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

enum : uint8_t { kOffsets, kLengths, kMinHint, kMaxHint, kBound };
constexpr Parameters kListInputs = {
    in::tensor("offsets").optional(), in::tensor("lengths").optional(),
    in::size("min_seqlen").optional(), in::size("max_seqlen").optional(),
    in::size("length_bound").optional()};

Values build_from_lists(const Call& call, const Types& types) {
  const auto hint = [&](size_t input) {
    return call.has(input) ? call.size(input).value() : kernels::LengthHints::kNothing;
  };
  return {build_ragged(call, {.formula = kernels::FromLists{integer_list(call.inputs[kOffsets]),
                                                            integer_list(call.inputs[kLengths])},
                              .count = std::get<RaggedType>(types[0]).batch_size.value(),
                              .device = std::get<RaggedType>(types[0]).device,
                              .hints = {hint(kMinHint), hint(kMaxHint), hint(kBound)},
                              .packed = !call.has(kOffsets)})};
}

Types built_type(const Call& call, const SymInt& batch_size) {
  const auto hint = [&](size_t input) {
    return call.has(input) ? std::optional(call.size(input)) : std::nullopt;
  };
  for (const auto& [input, option] :
       {std::pair{kMinHint, "min_seqlen"}, {kMaxHint, "max_seqlen"}, {kBound, "length_bound"}}) {
    if (hint(input).value_or(0) < 0)
      fail(call.name, "{} = {} is negative", option, call.size(input));
  }
  return {RaggedType{.batch_size = batch_size,
                     .device = common_device(call.name, call.inputs).value(),
                     .is_packed = !call.has(kOffsets),
                     .min_seqlen = hint(kMinHint),
                     .max_seqlen = hint(kMaxHint)}};
}

Types from_lengths_type(const Call& call) {
  check_indices(call.name, "lengths", call.tensor(kLengths));
  return built_type(call, call.tensor(kLengths).size(0));
}

Types from_offsets_type(const Call& call) {
  check_indices(call.name, "offsets", call.tensor(kOffsets));
  const SymInt batch_size = call.tensor(kOffsets).size(0) - 1;
  if (batch_size < 0) {
    fail(call.name, "offsets[0] is missing; a batch of no sequences has the offsets [0]");
  }
  if (call.has(kLengths)) {
    check_indices(call.name, "lengths", call.tensor(kLengths));
    if (call.tensor(kLengths).size(0) != batch_size) {
      fail(call.name, "there must be one more offset than lengths, but there are {} and {}",
           batch_size + 1, call.tensor(kLengths).size(0));
    }
  }
  return built_type(call, batch_size);
}

Ragged build(const Op& op, const Value& offsets, const Value& lengths,
             const RaggedOptions& options) {
  return apply<Ragged>(
      op, {offsets, lengths, optional_value(options.min_seqlen), optional_value(options.max_seqlen),
           optional_value(options.length_bound)});
}

Types listed_type(const Call& call) { return {TensorType{DType::int64, {call.inputs.size()}}}; }

void launch_listed(const Call& call, const Values& results, Context::Impl& /*context*/) {
  std::ranges::transform(call.shape(0), std::get<Tensor>(results[0]).mutable_data<int64_t>(),
                         &SymInt::value);
}

}  // namespace

constexpr Op kFromLengths = {
    .name = "Ragged::from_lengths",
    .inputs = kListInputs,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = from_lengths_type,
    .try_view = build_from_lists,
};

constexpr Op kFromOffsets = {
    .name = "Ragged::from_offsets",
    .inputs = kListInputs,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = from_offsets_type,
    .try_view = build_from_lists,
};

// Lets a trace's list follow its symbols.
constexpr Op kListed = {
    .name = "Indices",
    .inputs = {in::number("entries").repeated()},
    .attributes = {attr<Device>("device")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = listed_type,
    .launch = launch_listed,
};

Tensor Indices::copy_of(std::span<const SymInt> list) {
  if (std::ranges::any_of(list, &SymInt::is_symbolic)) {
    return apply<Tensor>(kListed, Values(list.begin(), list.end()), {{"device", Device::cpu()}});
  }
  const auto entries = std::make_shared<std::vector<int64_t>>(list.size());
  std::ranges::transform(list, entries->begin(), &SymInt::value);
  return Tensor::borrow(*entries, {list.size()}, {.deleter = [entries] {}});
}

Ragged Ragged::from_lengths(const Indices& lengths, const RaggedOptions& options) {
  return build(kFromLengths, {}, lengths.tensor(), options);
}

Ragged Ragged::from_offsets(const Indices& offsets, const RaggedOptions& options) {
  return build(kFromOffsets, offsets.tensor(), {}, options);
}

Ragged Ragged::from_offsets(const Indices& offsets, const Indices& lengths,
                            const RaggedOptions& options) {
  return build(kFromOffsets, offsets.tensor(), lengths.tensor(), options);
}

}  // namespace jagged
