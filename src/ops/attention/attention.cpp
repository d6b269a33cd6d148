#include "jagged/attention.h"

#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/attention/attention_call.h"
#include "src/ops/attention/heads.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kQuery, kKey, kValue };

Types attention_type(const Call& call) {
  const JaggedTensor& query = call.jagged(kQuery);
  const JaggedTensor& key = call.jagged(kKey);
  const JaggedTensor& value = call.jagged(kValue);
  check_heads(call.name, "query", query);
  check_heads(call.name, "key", key);
  check_heads(call.name, "value", value);
  if (!broadcasts_to(key.size(0), query.size(0))) {
    fail(call.name,
         "query {} and key {} must have the same number of sequences, or the key one for all",
         query, key);
  }
  check_same_lengths(call.name, key, value);
  Types types = checked_attention_types(call, {call.inputs[kKey], head_count(key), key.size(3)},
                                        {call.inputs[kValue], head_count(value), value.size(3)});
  if (is_launching_on_gpu(call)) check_gpu_limit(call, "key", longest_possible(key));
  return types;
}

double contiguous_flops(const Call& call, const Types& /*types*/) {
  const JaggedTensor& key = call.jagged(kKey);
  return attention_flops(call, estimated_lengths(key.ragged(), packed_capacity(key)),
                         call.jagged(kValue).size(3));
}

void launch_attention(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& key = call.jagged(kKey);
  PlansOf plans(call.jagged(kQuery).ragged(), key.ragged(), context);
  kernels::AttentionArgs args = attention_args(call, results);
  args.key_lengths = lengths_of(key);
  args.key = tokens(key);
  args.value = tokens(call.jagged(kValue));
  args.plans = &plans;
  check_variant_on_host(call, args);
  context.launch(args);
}

}  // namespace

constexpr Op kAttention = {
    .name = kAttentionName,
    .inputs = Parameters{in::batch("query"), in::batch("key"), in::batch("value")} +
              kAttentionOptionInputs,
    .attributes = kAttentionSettings + Parameters{attr<bool>("with_lse")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = attention_type,
    .launch = launch_attention,
    .gradient = attention_gradient,
    .vmap = vmap_attention,
    .flops = contiguous_flops,
};

constexpr Op kPointwiseAttention = {
    .name = "pointwise_attention",
    .inputs = kAttention.inputs,
    .attributes = kAttentionSettings,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = attention_type,
    .launch = launch_attention,
    .gradient = attention_gradient,
    .vmap = vmap_attention,
    .flops = contiguous_flops,
};

JaggedTensor scaled_dot_product_attention(const JaggedTensor& query, const JaggedTensor& key,
                                          const JaggedTensor& value,
                                          const AttentionOptions& options) {
  return std::get<JaggedTensor>(attend(kAttention, {query, key, value}, options, false)[0]);
}

AttentionResult scaled_dot_product_attention_with_lse(const JaggedTensor& query,
                                                      const JaggedTensor& key,
                                                      const JaggedTensor& value,
                                                      const AttentionOptions& options) {
  const Values results = attend(kAttention, {query, key, value}, options, true);
  return {std::get<JaggedTensor>(results[0]), std::get<JaggedTensor>(results[1])};
}

JaggedTensor pointwise_attention(const JaggedTensor& query, const JaggedTensor& key,
                                 const JaggedTensor& value, const AttentionOptions& options) {
  return std::get<JaggedTensor>(
      attend(kPointwiseAttention, {query, key, value}, options, false)[0]);
}

}  // namespace jagged
