#include "src/transforms/gradients/backward_builder.h"

#include <algorithm>

#include "src/core/runtime/fail.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"

namespace jagged::tracing {

BackwardBuilder::BackwardBuilder(Recorder& recorder, const Tape& tape)
    : recorder_(recorder),
      graph_(recorder.graph()),
      tape_(tape),
      outer_site_(recorder.call_site_override()),
      is_active_(graph_.variables.size()),
      gradients_(is_active_.size()),
      written_until_(is_active_.size()) {
  for (size_t position = tape.begin; position < graph_.nodes.size(); ++position) {
    for (const VariableId id : graph_.nodes[position].written()) {
      written_until_[owner(id)] = position + 1;
      if (owner(id) >= graph_.arguments) continue;
      // A later call may pass one tensor twice.
      for (VariableId other = 0; other < graph_.arguments; ++other) {
        const Variable& x = graph_.variables[other];
        if (x.has_elements() && x.dtype == graph_.variables[id].dtype)
          written_until_[other] = position + 1;
      }
    }
  }
}

Values BackwardBuilder::run(const Values& cotangents) && {
  seed(cotangents);
  find_active();
  for (size_t position = tape_.end; position-- > tape_.begin;) step_back(position);
  recorder_.call_site_override() = outer_site_;
  Values gradients;
  for (const VariableId id : tape_.sources)
    gradients.push_back(id != kNone ? hand_out(id) : Value());
  return gradients;
}

void BackwardBuilder::seed(const Values& cotangents) {
  for (size_t i = 0; i < tape_.results.size(); ++i) {
    const VariableId id = tape_.results[i];
    if (id == kNone) continue;
    const Array result(recorder_.value_of({id}));
    if (tape_.of_loss) {
      add(id, ones({}, result.dtype(), result.device()));
    } else if (cotangents[i].index() != 0) {
      check_cotangent(i, cotangents[i], result);
      add(id, cotangents[i]);
    }
  }
}

// The float variables that change with a source.
void BackwardBuilder::find_active() {
  std::vector<bool> owns_active(is_active_.size());
  const auto activate = [&](VariableId id) {
    if (id == kNone || !graph_.variables[id].has_elements()) return;
    if (is_floating_point(graph_.variables[id].dtype))
      is_active_[id] = owns_active[owner(id)] = true;
  };
  std::ranges::for_each(tape_.sources, activate);
  for (size_t position = tape_.begin; position < tape_.end; ++position) {
    const Node& node = graph_.nodes[position];
    const bool reads =
        node.op->gradient != no_gradient &&
        std::ranges::any_of(node.inputs, [&](const Input& x) { return is_active(x); });
    if (reads) std::ranges::for_each(node.defined(), activate);
    const auto is_involved = [&](VariableId id) {
      return owns_active[owner(id)] || (reads && is_floating_point(graph_.variables[id].dtype));
    };
    if (std::ranges::any_of(node.written(), is_involved)) refuse_write(position);
  }
}

void BackwardBuilder::refuse_write(size_t position) {
  const Node& node = graph_.nodes[position];
  recorder_.call_site_override() = node.call_site;
  if (const auto rule = recorder_.gradients().writing_rules.find(position);
      rule != recorder_.gradients().writing_rules.end()) {
    return recorder_.obstruct(
        fmt::format("the gradient of {} has no gradient itself", rule->second->public_name()));
  }
  recorder_.obstruct(fmt::format(
      "{} writes in place, and no gradient flows through a write; use a form that returns its "
      "result, or write stop_gradient(x) to memory that has no gradient",
      node.op->public_name()));
}

void BackwardBuilder::add(VariableId id, const Value& gradient) {
  Value& total = gradients_[id];
  total = total.index() == 0 ? gradient : (Array(total) + Array(gradient)).value();
}

void BackwardBuilder::step_back(size_t position) {
  const auto is_reached = [&](VariableId id) {
    return is_active_[id] && gradients_[id].index() != 0;
  };
  if (std::ranges::none_of(graph_.nodes[position].defined(), is_reached)) return;
  // A copy, since the rule adds nodes.
  const Node node = graph_.nodes[position];
  recorder_.call_site_override() = node.call_site;
  if (node.op->gradient == nullptr) {
    return recorder_.obstruct(
        fmt::format("{} has no gradient rule; put its inputs in stop_gradient if none is needed",
                    node.op->name));
  }

  Values inputs;
  std::vector<bool> wanted;
  for (const Input& input : node.inputs) {
    inputs.push_back(recorder_.value_of(input));
    wanted.push_back(is_active(input));
  }
  Values results;
  Values cotangents;
  for (const VariableId id : node.results) {
    results.push_back(recorder_.value_of({id}));
    cotangents.push_back(gradients_[id]);
  }
  Backward backward(*node.op, node.call(inputs), std::move(results), std::move(cotangents),
                    std::move(wanted));
  backward.reads_source =
      !node.inputs.empty() && std::ranges::count(tape_.sources, node.inputs[0].variable) > 0;
  const size_t first_added = graph_.nodes.size();
  node.op->gradient(backward);
  check_reads(position, first_added);
  for (size_t added = first_added; added < graph_.nodes.size(); ++added) {
    if (!graph_.nodes[added].written().empty())
      recorder_.gradients().writing_rules[added] = node.op;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& gradient = backward.gradients()[i];
    if (gradient.index() != 0) add(node.inputs[i].variable, gradient);
  }
}

// What the rule read of its call must still be what the call saw.
void BackwardBuilder::check_reads(size_t position, size_t first_added) {
  const Node& node = graph_.nodes[position];
  std::set<VariableId> overwritten;
  const auto note = [&](VariableId id) {
    if (id != kNone && written_until_[owner(id)] > position + 1) overwritten.insert(owner(id));
  };
  for (const Input& input : node.inputs) note(input.variable);
  std::ranges::for_each(node.results, note);
  for (const Node& added : std::span(graph_.nodes).subspan(first_added)) {
    for (const Input& input : added.inputs) {
      if (input.variable == kNone || !overwritten.contains(owner(input.variable))) continue;
      const Node& writer = graph_.nodes[written_until_[owner(input.variable)] - 1];
      return recorder_.obstruct(fmt::format(
          "the gradient of {} needs a tensor that {} may overwrite later; clone it first",
          node.op->public_name(), writer.op->public_name()));
    }
  }
}

// The caller may write to a gradient, so each has memory of its own.
Value BackwardBuilder::hand_out(VariableId source) {
  const Array x(recorder_.value_of({source}));
  const Array found = gradients_[source].index() != 0 ? Array(gradients_[source]) : zeros_as(x);
  const VariableId memory = recorder_.owner_of(found.value());
  const bool is_free = memory >= std::ssize(is_active_) &&
                       !graph_.variables[memory].is_constant() && handed_out_.insert(memory).second;
  const Array own = is_free ? found : clone(found);
  if (x.batch() == nullptr) return contiguous(own.dense());
  return with_lengths_of(own.jagged(), x.jagged().ragged());
}

}  // namespace jagged::tracing
