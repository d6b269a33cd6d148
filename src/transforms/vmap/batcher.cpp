#include "src/transforms/vmap/batcher.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/sequences.h"
#include "src/ops/table.h"
#include "src/ops/vmap/batching.h"
#include "src/transforms/vmap/loop.h"

namespace jagged::tracing {

Batcher::Batcher(Body& body, std::map<VariableId, Batched> arguments)
    : body_(body), facts_(body), values_(std::move(arguments)) {}

std::optional<std::vector<Batched>> Batcher::run(const std::vector<VariableId>& results) {
  plan(results);
  prepare_tables();
  for (const Node& node : body_.nodes) {
    body_.recorder().call_site_override() = node.call_site;
    if ((is_needed(node, Form::table) && !record_table(node)) ||
        (is_needed(node, Form::value) && !record(node))) {
      failure_ = fmt::format("{} has no rule for this case", node.op->public_name());
      return std::nullopt;
    }
  }
  std::vector<Batched> batched;
  batched.reserve(results.size());
  for (const VariableId id : results) {
    const Batched x = find(id, Form::value);
    const auto copy = [](const auto& own) { return clone(own); };
    batched.push_back(facts_.has_become_a_view(id) ? x.with(x.carrier.visit(copy), x.sizes) : x);
  }
  return batched;
}

void Batcher::plan(const std::vector<VariableId>& results) {
  for (const VariableId id : results) needed_.insert({id, Form::value});
  for (auto node = body_.nodes.rbegin(); node != body_.nodes.rend(); ++node) {
    const VariableId result = node->results[0];
    if (node->verifies || node->op->effects == Effects::unknown)
      needed_.insert({result, Form::value});
    if (is_needed(*node, Form::table) && facts_.formula(result) == nullptr) {
      need_inputs(*node, Form::table);
    }
    if (!is_needed(*node, Form::value)) continue;
    const std::optional<AttentionPattern> pattern = match_attention(body_, facts_, *node);
    if (!pattern) {
      need_inputs(*node, Form::value);
      continue;
    }
    for (const VariableId id : {pattern->query, pattern->keys, pattern->value})
      needed_.insert({id, Form::value});
    for (const AttentionPattern::Bias& bias : pattern->biases)
      needed_.insert({bias.variable, bias.is_relative ? Form::table : Form::value});
    attention_.emplace(result, *pattern);
  }
}

void Batcher::need_inputs(const Node& node, Form form) {
  for (const Input& input : node.inputs) {
    if (body_.is_mapped(input.variable)) needed_.insert({input.variable, form});
  }
}

bool Batcher::is_needed(const Node& node, Form form) const {
  return std::ranges::any_of(node.results, [&](VariableId id) {
    return needed_.contains({id, form});
  });
}

void Batcher::prepare_tables() {
  std::optional<SymInt> reach;
  for (const auto& [result, pattern] : attention_) {
    if (std::ranges::none_of(pattern.biases, &AttentionPattern::Bias::is_relative)) continue;
    for (const SymInt& length : std::span(pattern.scores).last(2)) {
      const JaggedTensor all = body_.sequences().positions(length, body_.variable(result).device);
      reach = sym_max(reach.value_or(0), all.max_seqlen() - 1);
    }
  }
  if (reach) offsets_.emplace(2 * *reach + 1);
}

bool Batcher::record(const Node& node) {
  const auto value_of = [&](VariableId id) { return find(id, Form::value); };
  const VariableId first = node.results[0];
  if (const auto pattern = attention_.find(first); pattern != attention_.end()) {
    const Batched output = fused_attention(pattern->second, body_, value_of,
                                           [&](VariableId id) { return find(id, Form::table); });
    values_.emplace(first,
                    output.with(to(output.carrier, body_.variable(first).dtype), output.sizes));
    return true;
  }
  // The lengths of a batch of one are in its sizes.
  if (node.op == &kPackedOf || node.op == &kRaggedOf || node.op == &kOnHost) return true;
  bool is_dense = true;
  const auto is_fit = [&](VariableId id) {
    if (id == kNone) return true;
    const Variable& x = body_.variable(id);
    is_dense &= x.kind == Variable::Kind::tensor;
    return x.kind == Variable::Kind::tensor
               ? body_.sequences().varying_dims(body_.sizes(id)).size() <= Batched::kMaxVaryingDims
               : body_.is_mapped(id);
  };
  if (!std::ranges::all_of(node.results, is_fit) ||
      !std::ranges::all_of(node.inputs, is_fit, &Input::variable)) {
    return false;
  }
  std::vector<Batched> results = by_rule(node, Form::value);
  if (results.empty() && is_dense) {
    const std::string reason = fmt::format("{} has no rule{}", node.op->public_name(),
                                           node.op->vmap != nullptr ? " for this case" : "");
    results = record_loop(body_, {&node, 1}, {}, node.results, reason, value_of);
  }
  for (size_t i = 0; i < results.size(); ++i) values_.emplace(node.results[i], results[i]);
  return !results.empty();
}

bool Batcher::record_table(const Node& node) {
  const VariableId id = node.results[0];
  const Formula* formula = facts_.formula(id);
  const std::vector<Batched> results =
      formula != nullptr ? std::vector{table_of(*formula, id)} : by_rule(node, Form::table);
  if (!results.empty()) tables_.emplace(id, results[0]);
  return !results.empty();
}

std::vector<Batched> Batcher::by_rule(const Node& node, Form form) {
  if (node.op->vmap == nullptr) return {};
  Values inputs;
  std::vector<std::optional<Batching::Operand>> operands;
  for (const auto& [id, size] : node.inputs) {
    inputs.push_back(size ? Value(*size) : Value());
    operands.emplace_back();
    if (id != kNone && body_.variable(id).has_elements()) {
      operands.back() = {find(id, form), sizes_in(id, form),
                         body_.variable(id).nested_int.has_value()};
    }
  }
  std::vector<Batching::Result> results;
  for (const VariableId id : node.results) {
    const Variable& x = body_.variable(id);
    if (x.has_elements()) results.push_back({x.dtype, sizes_in(id, form), x.device});
  }
  Batching batching = {*node.op, node.call(inputs),
                       form == Form::table ? offsets_.value() : body_.sequences(),
                       std::move(operands), std::move(results)};
  node.op->vmap(batching);
  return std::move(batching.given);
}

Batched Batcher::find(VariableId id, Form form) {
  if (body_.is_mapped(id)) return (form == Form::table ? tables_ : values_).at(id);
  return Batched::shared(form == Form::table ? offsets_.value() : body_.sequences(),
                         std::get<Tensor>(body_.recorder().value_of({id})));
}

Shape Batcher::sizes_in(VariableId id, Form form) const {
  Shape sizes = body_.sizes(id);
  if (form == Form::value) return sizes;
  for (const int64_t dim : body_.sequences().varying_dims(sizes)) sizes[dim] = 1;
  return sizes;
}

Batched Batcher::table_of(const Formula& formula, VariableId id) {
  const DType dtype = body_.variable(id).dtype;
  const Device device = body_.variable(id).device;
  Sequences& offsets = offsets_.value();
  const SymInt reach = offsets.count() / 2;
  const Array offset = arange(-reach, reach + 1, 1, DType::int64, device);
  std::optional<Array> table;
  for (const auto& [from, line] : formula.pieces) {
    const Scalar constant = is_floating_point(dtype) ? Scalar(line.constant)
                                                     : Scalar(static_cast<int64_t>(line.constant));
    const Array piece = line.is_constant() ? full({offsets.count()}, constant, dtype, device)
                                           : to(offset * line.per_j + constant, dtype);
    table = table ? where(offset < from, *table, piece) : piece;
  }
  return {&offsets, table.value(), Shape(body_.sizes(id).size(), 1)};
}

}  // namespace jagged::tracing
