#include "src/ops/attention/attention_call.h"

#include <algorithm>
#include <array>

#include "jagged/detail/backward.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/attention/heads.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

void check_against_query(const Call& call, const HeadsOf& key, const HeadsOf& value) {
  const JaggedTensor& query = call.jagged(0);
  const Operand keys(key.tensor);
  const Operand values(value.tensor);
  if (keys.dtype() != query.dtype() || values.dtype() != query.dtype()) {
    fail(call.name, "query {}, key {} and value {} must have one dtype", query, keys, values);
  }
  if (key.heads != value.heads) {
    fail(call.name, "key {} and value {} must have the same number of heads", keys, values);
  }
  if (key.heads == 0 || head_count(query) % key.heads != 0) {
    fail(call.name, "the heads of key {} must divide the heads of query {}", keys, query);
  }
  if (query.size(3) != key.size) {
    fail(call.name, "query {} and key {} must have the same head size", query, keys);
  }
  for (const HeadsOf* x : {&key, &value}) {
    if (x->size < 1 || x->size > kernels::kMaxHeadSize) {
      fail(call.name, "the head size of {} is not between 1 and {}", Operand(x->tensor),
           kernels::kMaxHeadSize);
    }
  }
}

// The backward kernel recomputes the weights from it.
bool must_keep_lse(const Op& op) {
  return &op == &kAttention && active_tracer != nullptr && active_tracer->is_differentiating();
}

std::array<Attribute, 5> attention_attributes(const AttentionOptions& options, bool with_lse) {
  return {{{"scale", options.scale},
           {"causal", options.causal},
           {"alignment", Choice::of(options.alignment, {"bottom_right", "top_left", "after_keys"})},
           {"softcap", options.softcap},
           {"with_lse", with_lse}}};
}

// The backward kernels trust their inputs, which here are the caller's.
void check_like_result(const Call& call, std::string_view what, const JaggedTensor& x,
                       const Type& result) {
  const TensorType& type = values_type(result);
  check_same_lengths(call.name, call.jagged(0), x);
  if (x.ragged_dim() != 1 || x.dtype() != type.dtype ||
      with_size(x.values().sizes(), 0, type.sizes[0]) != type.sizes) {
    fail(call.name, "{} {} does not have the type of the result for query {}", what, x,
         call.jagged(0));
  }
}

}  // namespace

Types checked_attention_types(const Call& call, const HeadsOf& key, const HeadsOf& value) {
  const JaggedTensor& query = call.jagged(0);
  check_against_query(call, key, value);
  check_attention_options(call);
  if (is_launching_on_gpu(call)) {
    check_gpu_limit(call, "query", longest_possible(query),
                    (head_count(query) / key.heads).value());
  }
  Types types = attention_types(query, value.size);
  if (weighting_of(call) != kernels::Weighting::softmax || !call.attribute<bool>("with_lse")) {
    types.pop_back();
  }
  return types;
}

bool is_launching_on_gpu(const Call& call) {
  return active_tracer == nullptr && call.jagged(0).device().is_cuda();
}

void check_gpu_limit(const Call& call, std::string_view what, int64_t longest,
                     int64_t rows_per_token) {
  const int64_t limit = (kernels::kMaxGpuRows - 1) / std::max<int64_t>(rows_per_token, 1);
  if (longest > limit) {
    fail(call.name,
         "the {} may have {} tokens in a sequence, past the limit of {} on a GPU; if it has not, "
         "state a length_bound",
         what, longest, limit);
  }
}

kernels::AttentionArgs attention_args(const Call& call, const Values& results) {
  const JaggedTensor& query = call.jagged(0);
  const kernels::Lengths lengths = lengths_of(query);
  const auto result = [&](size_t index) {
    const auto* batch =
        index < results.size() ? std::get_if<JaggedTensor>(&results[index]) : nullptr;
    return batch != nullptr ? tokens(*batch) : kernels::Tokens{};
  };
  return {.query_lengths = lengths,
          .key_lengths = {},
          .query = tokens(query),
          .key = {},
          .value = {},
          .output = {result(0), result(1)},
          .variant = variant_of(call, lengths)};
}

void check_variant_on_host(const Call& call, const kernels::AttentionArgs& args) {
  if (!args.variant.needs_check() || call.jagged(0).device().is_cuda()) return;
  for (int64_t sequence = 0; sequence < args.query_lengths.count; ++sequence) {
    for (int64_t token = 0; token < args.query_lengths.lengths[sequence]; ++token) {
      const kernels::Fault fault = args.variant.check(sequence, token, args.key_count(sequence));
      if (fault) throw_fault(call.name, fault);
    }
  }
}

std::vector<int64_t> estimated_lengths(const Ragged& ragged, const SymInt& tokens) {
  std::vector<int64_t> lengths = host_lengths(example_on_host(ragged));
  const int64_t count = estimate(ragged.batch_size());
  if (lengths.empty() && count > 0) lengths.assign(count, estimate(tokens) / count);
  return lengths;
}

double attention_flops(const Call& call, const std::vector<int64_t>& key_lengths,
                       const SymInt& value_size) {
  const JaggedTensor& query = call.jagged(0);
  const kernels::Visibility seen = visibility_of(call);
  const std::vector<int64_t> queries = estimated_lengths(query.ragged(), packed_capacity(query));
  int64_t pairs = 0;
  for (size_t sequence = 0; sequence < queries.size() && !key_lengths.empty(); ++sequence) {
    const int64_t keys = key_lengths[std::min(sequence, key_lengths.size() - 1)];
    const int64_t first = seen.first_position(queries[sequence], keys);
    for (int64_t at = first; at < first + queries[sequence]; ++at) {
      pairs += std::max<int64_t>(seen.keys({at, at + 1}).within({0, keys}).size(), 0);
    }
  }
  const int64_t features = estimate(query.size(3)) + estimate(value_size);
  return 2 * static_cast<double>(pairs) *
         static_cast<double>(features * estimate(head_count(query)));
}

Values apply_again(const Op& op, std::span<const Value> inputs, std::vector<Attribute> attributes,
                   const Value& out) {
  if (must_keep_lse(op)) std::ranges::find(attributes, "with_lse", &Attribute::name)->value = true;
  return jagged::apply(op, inputs, attributes, out);
}

Values attend(const Op& op, std::initializer_list<Value> operands, const AttentionOptions& options,
              bool with_lse) {
  const auto& query = std::get<JaggedTensor>(*operands.begin());
  const std::string_view name = op.public_name();
  Value out;
  if (options.out) {
    check_heads(name, "out", *options.out);
    check_same_lengths(name, query, *options.out);
    if (options.out->ragged_dim() != query.ragged_dim()) {
      fail(name, "out {} must have the layout of query {}", *options.out, query);
    }
    out = swap_layout(*options.out, query);
  }
  with_lse |= must_keep_lse(op);
  constexpr size_t kMaxOperands = 5;
  std::array<Value, kMaxOperands + kOptionInputs> inputs;
  Value* first_option = std::ranges::copy(operands, inputs.data()).out;
  list_option_inputs(name, options, std::span<Value, kOptionInputs>(first_option, kOptionInputs));
  const auto attributes = attention_attributes(options, with_lse);
  // Only a softmax has the last.
  Values results =
      apply(op, std::span<const Value>(inputs.data(), first_option + kOptionInputs),
            std::span<const Attribute>(attributes.data(), op.attributes.all().size()), out);
  results[0] = swap_layout(std::get<JaggedTensor>(results[0]), query);
  return results;
}

Values detail::attention_gradients(const JaggedTensor& query, const JaggedTensor& key,
                                   const JaggedTensor& value, const AttentionOptions& options,
                                   const AttentionBackward& backward) {
  constexpr size_t kOperands = 3;
  const Op& op = backward.result ? kAttention : kPointwiseAttention;
  std::array<Value, kOperands + kOptionInputs> inputs = {query, key, value};
  list_option_inputs(op.name, options, std::span(inputs).last<kOptionInputs>());
  const auto attributes = attention_attributes(options, true);
  const Call call{op.name, inputs, attributes};

  const Types types = op.shape_rule(call);
  check_like_result(call, "the cotangent", backward.of_output, types[0]);
  Values results;
  if (backward.result) {
    results = {backward.result->output, backward.result->lse};
    check_like_result(call, "the output", backward.result->output, types[0]);
    check_like_result(call, "the log-sum-exp", backward.result->lse, types[1]);
    if (backward.of_lse) check_like_result(call, "the cotangent", *backward.of_lse, types[1]);
  }

  std::vector<size_t> chosen = {0, 1, 2};
  constexpr std::array<size_t, 4> kLearned = {kSlopes, kSinks, kRelativeBias, kPairBias};
  for (size_t i = 0; i < kLearned.size(); ++i) {
    if (!backward.wanted[i]) continue;
    chosen.push_back(kOperands + kLearned[i]);
    if (!call.has(chosen.back())) fail(op.name, "an option that is not set has no gradient");
  }
  std::vector<bool> wanted(inputs.size());
  for (const size_t input : chosen) wanted[input] = true;
  Backward rule(op, call, results, {backward.of_output, optional_value(backward.of_lse)}, wanted);
  attention_gradient(rule);

  Values gradients;
  for (const size_t input : chosen) {
    const Value& found = rule.gradients()[input];
    // A query without heads leaves them out.
    gradients.push_back(has_elements(found) ? found : zeros_as(rule.input(input)).value());
  }
  return gradients;
}

}  // namespace jagged
