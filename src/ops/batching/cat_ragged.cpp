// Joining batches where that makes new lengths. It takes two steps: the result's Ragged, and then
// one copy for each part. The Ragged lives on a GPU if any part's does.

#include <algorithm>

#include "kernels/interface/copy.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/batch_lists.h"
#include "src/ops/batching/cat.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

const JaggedTensor& batch_of(const Value& part) { return std::get<JaggedTensor>(part); }

Device lengths_device(const Call& call) {
  const Device device = common_device(call.name, call.inputs).value();
  const auto is_there = [&](const Value& part) {
    return batch_of(part).ragged().device() == device;
  };
  return std::ranges::any_of(call.inputs, is_there) ? device : Device::cpu();
}

int64_t add_bounds(int64_t a, int64_t b) { return std::min(a + b, kMaxElements); }

Types chain_type(const Call& call) {
  check_parts(call.inputs, 0);
  SymInt batch_size = 0;
  for (const Value& part : call.inputs) batch_size = batch_size + batch_of(part).size(0);
  return {RaggedType{batch_size, lengths_device(call), true}};
}

// For lengths on the host, whose bounds are exact.
void check_total_tokens(const Call& call) {
  int64_t total = 0;
  for (const Value& part : call.inputs) {
    total += token_bound(batch_of(part).ragged());
    if (total > kMaxElements)
      fail(call.name, "the parts together are past the limit of 2^56 tokens");
  }
}

Values build_chained(const Call& call, const Types& types) {
  const Device device = lengths_device(call);
  if (!device.is_cuda()) check_total_tokens(call);
  Context::Impl& context = current_context(device);
  const int64_t sequences = std::get<RaggedType>(types[0]).batch_size.value();
  const int64_t batches = std::ssize(call.inputs);
  Tensor gathered;
  const auto gather = [&](const int64_t* from, int64_t count, int64_t* to) {
    const auto list = [count](const int64_t* data) -> kernels::Strided {
      return {
          reinterpret_cast<std::byte*>(const_cast<int64_t*>(data)), DType::int64, 1, {count}, {1}};
    };
    context.launch(kernels::CopyArgs{list(from), list(to)});
  };
  return {build_ragged_from_batches(call, device, [&] {
    gathered = allocate_tensor(context, DType::int64, {sequences + batches});
    auto* lengths = gathered.mutable_data<int64_t>();
    int64_t* last_offset = lengths + sequences;
    OffsetsRule rule{.formula = kernels::ConcatenatedLengths{lengths, batches, last_offset},
                     .length_bound = 0,
                     .token_bound = 0,
                     .packed = true};
    for (const Value& part : call.inputs) {
      const Ragged& ragged = batch_of(part).ragged();
      const kernels::BatchLists lists = lists_of(ragged, device);
      gather(lists.lengths, lists.count, lengths + rule.count);
      if (device.is_cuda()) gather(lists.offsets + lists.count, 1, last_offset++);
      rule.count += lists.count;
      rule.length_bound = std::max(rule.length_bound, length_bound(ragged));
      rule.token_bound = add_bounds(rule.token_bound, token_bound(ragged));
    }
    return rule;
  })};
}

Types join_type(const Call& call) {
  check_parts(call.inputs, call.jagged(0).ragged_dim());
  return {RaggedType{call.jagged(0).size(0), lengths_device(call), true}};
}

Values build_joined(const Call& call, const Types& /*types*/) {
  const Device device = lengths_device(call);
  Ragged joined = call.jagged(0).ragged().packed();
  for (const Value& part : call.inputs.subspan(1)) {
    const Ragged& next = batch_of(part).ragged();
    joined = build_ragged_from_batches(call, device, [&]() -> OffsetsRule {
      return {.formula = kernels::JoinedEach{lists_of(joined, device), lists_of(next, device)},
              .count = next.batch_size().value(),
              .length_bound = add_bounds(length_bound(joined), length_bound(next)),
              .token_bound = add_bounds(token_bound(joined), token_bound(next)),
              .packed = true};
    });
  }
  return {joined};
}

// The copies' inputs are the parts, and then the result's Ragged.
std::span<const Value> parts_of(const Call& call) {
  return call.inputs.first(call.inputs.size() - 1);
}

Types joined_type(const Call& call) {
  const JaggedTensor& first = call.jagged(0);
  SymInt capacity = 0;
  for (const Value& part : parts_of(call)) capacity = capacity + packed_capacity(batch_of(part));
  return {JaggedType{{check_parts(parts_of(call), 0),
                      with_size(first.values().sizes(), first.ragged_dim() - 1, capacity)},
                     std::get<Ragged>(call.inputs.back()),
                     first.ragged_dim()}};
}

void launch_chain(const Call& call, const Values& results, Context::Impl& context) {
  kernels::Tokens destination = tokens(batch_of(results[0]));
  for (const Value& part : parts_of(call)) {
    const kernels::Lengths lengths = lengths_of(batch_of(part));
    context.launch(kernels::CopySequencesArgs{lengths, tokens(batch_of(part)), destination});
    destination.starts += lengths.count;
  }
}

void launch_join(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided rows = token_rows(batch_of(results[0]));
  Ragged unfilled = batch_of(results[0]).ragged();
  const Device device = unfilled.device();
  for (const Value& input : parts_of(call)) {
    const JaggedTensor& part = batch_of(input);
    context.launch(kernels::CopySequencesArgs{
        lengths_of(part), tokens(part), tokens(rows, unfilled, context.device, rows.sizes[0])});
    if (&input == &parts_of(call).back()) break;
    const kernels::IntegerList filled{lists_of(part.ragged(), device).lengths};
    unfilled = part_of_each(call, unfilled, filled, device, Part::tail);
  }
}

// By offsets, since a slice of sequences would fetch lengths that are on a GPU.
void chain_gradient(Backward& backward) {
  const JaggedTensor whole = contiguous(backward.cotangent().jagged());
  SymInt first = 0;
  for (size_t i = 0; i < parts_of(backward.call).size(); ++i) {
    const Ragged& part = backward.call.jagged(i).ragged();
    const SymInt end = first + part.batch_size();
    backward.give(i, [&] {
      const Ragged places = Ragged::from_offsets(slice(whole.offsets(), 0, first, end + 1));
      return with_lengths_of({whole.values(), places, whole.ragged_dim()}, part);
    });
    first = end;
  }
}

void join_gradient(Backward& backward) {
  JaggedTensor rest = backward.cotangent().jagged();
  for (size_t i = 0; i < parts_of(backward.call).size(); ++i) {
    const Ragged& part = backward.call.jagged(i).ragged();
    const SplitSequences split = split_sequences(rest, part.lengths());
    backward.give(i, [&] { return with_lengths_of(split.head, part); });
    rest = split.tail;
  }
}

JaggedTensor build_and_copy(const Op& place, const Op& copy, Values inputs) {
  inputs.emplace_back(apply<Ragged>(place, inputs));
  return apply<JaggedTensor>(copy, inputs);
}

}  // namespace

constexpr Op kCatBatchLengths = {
    .name = "cat.batch_lengths",
    .inputs = {in::batch("parts").repeated()},
    .effects = Effects::none,
    .shape_rule = chain_type,
    .try_view = build_chained,
};

constexpr Op kJoinLengths = {
    .name = "cat.sequence_lengths",
    .inputs = {in::batch("parts").repeated()},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = join_type,
    .try_view = build_joined,
};

constexpr Op kCatBatches = {
    .name = "cat.batches",
    .inputs = {in::batch("parts").repeated(), in::ragged("joined")},
    .effects = Effects::none,
    .shape_rule = joined_type,
    .launch = launch_chain,
    .gradient = chain_gradient,
};

constexpr Op kCopyJoined = {
    .name = "cat.sequences",
    .inputs = {in::batch("parts").repeated(), in::ragged("joined")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = joined_type,
    .launch = launch_join,
    .gradient = join_gradient,
};

JaggedTensor cat_batches(Values parts) {
  return build_and_copy(kCatBatchLengths, kCatBatches, std::move(parts));
}

JaggedTensor cat_sequences(Values parts) {
  return build_and_copy(kJoinLengths, kCopyJoined, std::move(parts));
}

}  // namespace jagged
