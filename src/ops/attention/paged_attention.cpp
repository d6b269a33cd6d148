#include "jagged/paged.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/cache_step.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/attention/attention_call.h"
#include "src/ops/attention/heads.h"
#include "src/ops/attention/pool.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

// After the query.
constexpr size_t kFirstOfPool = 1;

Types paged_attention_type(const Call& call) {
  const Pool pool(call, kFirstOfPool);
  check_heads(call.name, "query", call.jagged(0));
  const JaggedTensor& query = call.jagged(0);
  const SymInt own = pool.lengths().batch_size();
  pool.check("query", query, broadcasts_to(own, query.size(0)) ? own : query.size(0));
  const auto heads_of = [&](size_t input) -> HeadsOf {
    return {call.inputs[input], call.tensor(input).size(2), call.tensor(input).size(3)};
  };
  Types types = checked_attention_types(call, heads_of(kFirstOfPool), heads_of(kFirstOfPool + 1));
  if (is_launching_on_gpu(call)) check_gpu_limit(call, "pool", pool.longest_possible());
  return types;
}

double paged_flops(const Call& call, const Types& /*types*/) {
  const Pool pool(call, kFirstOfPool);
  return attention_flops(call, estimated_lengths(pool.lengths(), pool.capacity()),
                         pool.values().size(3));
}

void launch_paged_attention(const Call& call, const Values& results, Context::Impl& context) {
  const Pool pool(call, kFirstOfPool);
  if (CacheStep* step = cache_step_of(pool.lengths()))
    step->will_attend(pool.keys(), pool.values());
  PlansOf plans(call.jagged(0).ragged(), pool.lengths(), context);
  kernels::AttentionArgs args = attention_args(call, results);
  args.key_lengths = pool.key_lengths();
  args.key = Pool::pages_of(pool.keys());
  args.value = Pool::pages_of(pool.values());
  const kernels::PageUse use{pool.table(), args.key_lengths, args.query_lengths,
                             args.variant.visibility};
  args.pages = use.table;
  args.plans = &plans;
  if (context.stream) {
    context.launch_on_gpu(use);
  } else {
    check_pages_on_host(call.name, use);
  }
  check_variant_on_host(call, args);
  context.launch(args);
}

Values attend_to_pages(const Op& op, const JaggedTensor& query, const PagedKV& kv,
                       const AttentionOptions& options, bool with_lse = false) {
  return attend(op, {query, kv.keys, kv.values, Pool::table_of(kv), kv.lengths}, options, with_lse);
}

}  // namespace

constexpr Op kPagedAttention = {
    .name = "scaled_dot_product_attention.paged",
    .inputs = Parameters{in::batch("query")} + kPoolInputs + kAttentionOptionInputs,
    .attributes = kAttentionSettings + Parameters{attr<bool>("with_lse")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .pool = kFirstOfPool,
    .shape_rule = paged_attention_type,
    .launch = launch_paged_attention,
    .flops = paged_flops,
};

constexpr Op kPagedPointwiseAttention = {
    .name = "pointwise_attention.paged",
    .inputs = kPagedAttention.inputs,
    .attributes = kAttentionSettings,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .pool = kFirstOfPool,
    .shape_rule = paged_attention_type,
    .launch = launch_paged_attention,
    .flops = paged_flops,
};

JaggedTensor scaled_dot_product_attention(const JaggedTensor& query, const PagedKV& kv,
                                          const AttentionOptions& options) {
  return std::get<JaggedTensor>(attend_to_pages(kPagedAttention, query, kv, options)[0]);
}

AttentionResult scaled_dot_product_attention_with_lse(const JaggedTensor& query, const PagedKV& kv,
                                                      const AttentionOptions& options) {
  const Values results = attend_to_pages(kPagedAttention, query, kv, options, true);
  return {std::get<JaggedTensor>(results[0]), std::get<JaggedTensor>(results[1])};
}

JaggedTensor pointwise_attention(const JaggedTensor& query, const PagedKV& kv,
                                 const AttentionOptions& options) {
  return std::get<JaggedTensor>(attend_to_pages(kPagedPointwiseAttention, query, kv, options)[0]);
}

}  // namespace jagged
