#include "kernels/interface/attention/backward.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/runtime/context_impl.h"
#include "src/ops/attention/attention_call.h"
#include "src/ops/attention/heads.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

// The inputs, which the options follow. The first three are those of the forward call.
enum : uint8_t { kOfQuery, kOfKey, kOfValue, kOutput, kLse, kOfOutput, kOfLse };

// The options whose gradients are the results after the first three.
const std::vector<int64_t>& wanted_options(const Call& call) {
  return call.attribute<std::vector<int64_t>>("of_options");
}

const Value& option(const Call& call, int64_t index) {
  return call.inputs.last(kOptionInputs)[index];
}

Type option_gradient_type(const Call& call, int64_t index) {
  const JaggedTensor& query = call.jagged(kOfQuery);
  if (index == kRelativeBias)
    return TensorType{DType::float32, values_of(option(call, index)).sizes()};
  if (index != kPairBias) return attention_types(query, 0)[1];
  const auto& rows = std::get<JaggedTensor>(option(call, index));
  return JaggedType{
      {DType::float32, {head_count(query), packed_capacity(rows)}}, rows.ragged().packed(), 2};
}

// Only the rule below makes this call, from one that has been checked.
Types backward_types(const Call& call) {
  const JaggedTensor& key = call.jagged(kOfKey);
  const SymInt value_size = call.jagged(kOfValue).size(3);
  if (key.device().is_cuda() &&
      sym_max(key.size(3), value_size) > kernels::kMaxGpuBackwardHeadSize) {
    fail(call.name, "on a GPU, a gradient needs head sizes up to {}, but key is {} and value {}",
         kernels::kMaxGpuBackwardHeadSize, key, call.jagged(kOfValue));
  }
  if (is_launching_on_gpu(call)) {
    const JaggedTensor& query = call.jagged(kOfQuery);
    check_gpu_limit(call, "query", longest_possible(query),
                    (head_count(query) / head_count(key)).value());
    check_gpu_limit(call, "key", longest_possible(key));
  }
  // The kernels write the key's and the value's gradient at the same tokens.
  Types types = {attention_types(call.jagged(kOfQuery), key.size(3))[0],
                 attention_types(key, key.size(3))[0], attention_types(key, value_size)[0]};
  for (const int64_t index : wanted_options(call))
    types.push_back(option_gradient_type(call, index));
  return types;
}

void launch_backward(const Call& call, const Values& results, Context::Impl& context) {
  const auto tokens_of = [](const Value& x) { return tokens(std::get<JaggedTensor>(x)); };
  kernels::AttentionBackwardArgs args{
      .forward = attention_args(call, {call.inputs[kOutput], call.inputs[kLse]}),
      .cotangent = {tokens(call.jagged(kOfOutput)),
                    call.has(kOfLse) ? tokens(call.jagged(kOfLse)) : kernels::Tokens{}},
      .query = tokens_of(results[kOfQuery]),
      .key = tokens_of(results[kOfKey]),
      .value = tokens_of(results[kOfValue])};
  args.forward.key_lengths = lengths_of(call.jagged(kOfKey));
  args.forward.key = tokens(call.jagged(kOfKey));
  args.forward.value = tokens(call.jagged(kOfValue));
  const Value* result = &results[kOfValue];
  for (const int64_t index : wanted_options(call)) {
    ++result;
    if (index == kSlopes) args.slope_terms = tokens_of(*result);
    if (index == kSinks) args.sink_terms = tokens_of(*result);
    if (index == kRelativeBias) args.relative_bias = values_of(*result).mutable_data<float>();
    if (index == kPairBias) args.bias = tokens_of(*result);
  }
  // Without a softmax this needs nothing of the forward call, which may have been dropped.
  check_variant_on_host(call, args.forward);
  context.launch(args);
}

// Three products over the head size and two over the value's, where the forward has one of each.
double backward_flops(const Call& call, const Types& /*types*/) {
  const JaggedTensor& key = call.jagged(kOfKey);
  const SymInt size = key.size(3);
  return attention_flops(call, estimated_lengths(key.ragged(), packed_capacity(key)),
                         2 * size + 2 * call.jagged(kOfValue).size(3));
}

}  // namespace

constexpr Op kAttentionBackward = {
    .name = "scaled_dot_product_attention.backward",
    .inputs = Parameters{in::batch("query"), in::batch("key"), in::batch("value"),
                         in::batch("output").optional(), in::batch("lse").optional(),
                         in::batch("of_output"), in::batch("of_lse").optional()} +
              kAttentionOptionInputs,
    .attributes = kAttentionSettings + Parameters{attr<std::vector<int64_t>>("of_options")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = backward_types,
    .launch = launch_backward,
    .flops = backward_flops,
};

constexpr Op kPointwiseAttentionBackward = {
    .name = "pointwise_attention.backward",
    .inputs = kAttentionBackward.inputs,
    .attributes = kAttentionBackward.attributes,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = backward_types,
    .launch = launch_backward,
    .flops = backward_flops,
};

void attention_gradient(Backward& backward) {
  const Call& call = backward.call;
  if (head_count(call.jagged(kOfQuery)) == 0) return;
  const bool is_softmax = weighting_of(call) == kernels::Weighting::softmax;
  Values inputs(call.inputs.begin(), call.inputs.begin() + kOutput);
  inputs.resize(kOfLse + 1);
  inputs[kOfOutput] = backward.cotangent().value();
  if (is_softmax) {
    inputs[kOutput] = backward.results[0];
    inputs[kLse] = backward.results[1];
    if (backward.has_cotangent(1)) inputs[kOfLse] = backward.cotangent(1).value();
  }
  const size_t options = call.inputs.size() - kOptionInputs;
  std::ranges::copy(call.inputs.subspan(options), std::back_inserter(inputs));

  std::vector<int64_t> wanted;
  for (const int64_t index : {kSlopes, kSinks, kRelativeBias, kPairBias}) {
    if (backward.wants(options + index)) wanted.push_back(index);
  }
  std::vector<Attribute> attributes;
  for (const Parameter& setting : kAttentionSettings.all())
    attributes.push_back(call.find(setting.name));
  attributes.push_back({"of_options", wanted});
  const Values results = jagged::apply(
      is_softmax ? kAttentionBackward : kPointwiseAttentionBackward, inputs, attributes);

  for (const size_t i : {kOfQuery, kOfKey, kOfValue}) {
    backward.give(i,
                  [&] { return swap_layout(std::get<JaggedTensor>(results[i]), call.jagged(i)); });
  }
  const Value* result = &results[kOfValue];
  for (const int64_t index : wanted) {
    const Array gradient(*++result);
    backward.give(options + index,
                  index == kPairBias ? transpose(gradient.jagged(), 1, 2) : gradient);
  }
}

}  // namespace jagged
