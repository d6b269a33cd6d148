#include "jagged/attention.h"
#include "kernels/interface/attention/attention.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/ops/attention/heads.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

enum : uint8_t { kOutputA, kLseA, kOutputB, kLseB };

void check_part(std::string_view operation, const JaggedTensor& output, const JaggedTensor& lse) {
  check_heads(operation, "an output", output);
  check_same_lengths(operation, output, lse);
  const Shape expected = {output.size(0), output.nested_int(), head_count(output)};
  check_computable(operation, lse, DType::float32);
  if (lse.dtype() != DType::float32 || lse.sizes() != expected) {
    fail(operation, "the log-sum-exp of {} must be f32{}, not {}", output, expected, lse);
  }
}

Types merge_type(const Call& call) {
  const JaggedTensor& a = call.jagged(kOutputA);
  const JaggedTensor& b = call.jagged(kOutputB);
  check_part(call.name, a, call.jagged(kLseA));
  check_part(call.name, b, call.jagged(kLseB));
  check_same_lengths(call.name, a, b);
  if (a.dtype() != b.dtype() || a.sizes() != b.sizes()) {
    fail(call.name, "the outputs {} and {} must have the same type", a, b);
  }
  if (a.size(3) > kernels::kMaxHeadSize) {
    fail(call.name, "the head size of {} is past the limit of {}", a, kernels::kMaxHeadSize);
  }
  return attention_types(a, a.size(3));
}

void launch_merge(const Call& call, const Values& results, Context::Impl& context) {
  const auto part = [](const Value& output, const Value& lse) {
    return kernels::AttentionOutput{tokens(std::get<JaggedTensor>(output)),
                                    tokens(std::get<JaggedTensor>(lse))};
  };
  context.launch(kernels::MergeAttentionArgs{.lengths = lengths_of(call.jagged(kOutputA)),
                                             .a = part(call.inputs[kOutputA], call.inputs[kLseA]),
                                             .b = part(call.inputs[kOutputB], call.inputs[kLseB]),
                                             .merged = part(results[0], results[1])});
}

void merge_gradient(Backward& backward) {
  const Array g = widened(backward.cotangent(0));
  const Array merged = widened(backward.result(0));
  for (const auto& [output, lse] : {std::pair{kOutputA, kLseA}, {kOutputB, kLseB}}) {
    const JaggedTensor& own = backward.call.jagged(output);
    // Whatever the output of a part that saw no key holds, it counts for nothing.
    const Array is_empty = eq(backward.input(lse), -INFINITY);
    // Not from the merged log-sum-exp, whose rounding would keep the shares from summing to 1.
    const Array lead = backward.input(lse) - backward.input(kLseA + kLseB - lse);
    const Array share = where(is_empty, 0, sigmoid(lead.jagged()));
    backward.give(output, swap_layout((unsqueeze(share, 3) * g).jagged(), own));
    const Array pull = sum(((swap_layout(own, own) - merged) * g).jagged(), 3);
    backward.give(lse, where(is_empty, 0, (pull + backward.cotangent(1)) * share));
  }
}

}  // namespace

constexpr Op kMergeAttention = {
    .name = "merge_attention",
    .inputs = {in::batch("a"), in::batch("a_lse"), in::batch("b"), in::batch("b_lse")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = merge_type,
    .launch = launch_merge,
    .gradient = merge_gradient,
};

AttentionResult merge_attention(const AttentionResult& a, const AttentionResult& b) {
  const Values inputs = {a.output, a.lse, b.output, b.lse};
  const Values results = jagged::apply(kMergeAttention, inputs);
  return {swap_layout(std::get<JaggedTensor>(results[0]), a.output),
          std::get<JaggedTensor>(results[1])};
}

}  // namespace jagged
