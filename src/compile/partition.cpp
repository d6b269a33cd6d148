#include "src/compile/partition.h"

#include <algorithm>
#include <set>

#include "src/compile/passes/passes.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/access.h"

namespace jagged::tracing {
namespace {

class Partitioner {
 public:
  Partitioner(const Graph& joint, const Boundary& boundary)
      : joint_(joint),
        boundary_(boundary),
        symbols_(*joint.symbols),
        count_(boundary.cotangents.size()) {
    for (const Node& node : joint.nodes) computed_.insert(node.results.begin(), node.results.end());
    for (const Node& node : joint.nodes) {
      if (!is_backward(node)) continue;
      for (const Input& input : node.inputs) need(input);
      for (const VariableId id : node.results) need({id});
    }
    for (const Input& gradient : gradients()) need(gradient);
    for (const Guard& guard : symbols_.guards()) {
      if (!is_backward(guard)) continue;
      need_expression(guard.a);
      need_expression(guard.b);
    }
  }

  Graph forward() const;
  Graph backward() const;

 private:
  // A constant belongs to both halves.
  bool is_backward(VariableId id) const {
    return id >= boundary_.first_variable && !joint_.variables[id].is_constant();
  }
  bool is_backward(const Node& node) const {
    return std::ranges::any_of(node.results, [&](VariableId id) { return is_backward(id); });
  }
  bool is_backward(const Symbol& symbol) const {
    return std::ranges::any_of(joint_.sources(symbol),
                               [&](VariableId id) { return is_backward(id); });
  }
  bool is_backward(const Guard& guard) const {
    const auto has_backward_symbol = [&](ExpressionId side) {
      return std::ranges::any_of(symbols_.symbols_of(side),
                                 [&](ExpressionId id) { return is_backward(symbols_.symbol(id)); });
    };
    return has_backward_symbol(guard.a) || has_backward_symbol(guard.b);
  }

  std::span<const Input> gradients() const { return std::span(joint_.results).subspan(2 * count_); }
  SymInt size_of(ExpressionId id) const { return detail::Access::join<SymInt>(id, joint_.symbols); }
  void need(const Input& input);
  void need_expression(ExpressionId id);
  Graph half(bool of_backward) const;

  const Graph& joint_;
  const Boundary& boundary_;
  Symbols& symbols_;
  const size_t count_;
  std::set<VariableId> computed_;
  std::set<VariableId> seen_;
  std::set<VariableId> saved_variables_;
  std::set<ExpressionId> saved_symbols_;
};

// With its whole type, from which a pass may take sizes and a Ragged.
void Partitioner::need(const Input& input) {
  if (input.size && input.size->is_symbolic()) need_expression(symbolic_part(*input.size).id);
  if (input.variable == kNone || !seen_.insert(input.variable).second) return;
  const Variable& x = joint_.variables[input.variable];
  if (!is_backward(input.variable) && !x.is_constant()) saved_variables_.insert(input.variable);
  // The Ragged of a batch that is only read, as key ranges are, has gone as dead code.
  const bool has_ragged = x.ragged < joint_.arguments || computed_.contains(x.ragged) ||
                          joint_.variables[x.ragged].is_constant();
  need({has_ragged ? x.ragged : kNone, x.batch_size});
  for (const SymInt& size : x.sizes) need({.size = size});
}

// An integer is saved in place of the tensor that it was read from, which may then be freed.
void Partitioner::need_expression(ExpressionId id) {
  for (const ExpressionId part : symbols_.symbols_of(id)) {
    if (!is_backward(symbols_.symbol(part))) {
      saved_symbols_.insert(part);
      continue;
    }
    for (const VariableId source : joint_.sources(symbols_.symbol(part))) need({source});
  }
}

Graph Partitioner::half(bool of_backward) const {
  Graph graph = joint_;
  graph.symbols = std::make_shared<Symbols>(symbols_);
  graph.symbols->keep_guards([&](const Guard& guard) { return is_backward(guard) == of_backward; });
  std::erase_if(graph.nodes, [&](const Node& node) { return is_backward(node) != of_backward; });
  graph.results.clear();
  return graph;
}

Graph Partitioner::forward() const {
  Graph graph = half(false);
  const std::vector<VariableId> owners = find_owners(joint_);
  std::set<VariableId> saved_memory;
  for (const VariableId id : saved_variables_) saved_memory.insert(owners[id]);
  for (size_t i = 0; i < count_; ++i) {
    const VariableId id = joint_.results[i].variable;
    const bool needs_copy = id != kNone && saved_memory.contains(owners[id]);
    graph.results.push_back(joint_.results[needs_copy ? count_ + i : i]);
  }
  for (const VariableId id : saved_variables_) graph.results.push_back({id});
  for (const ExpressionId id : saved_symbols_) graph.results.push_back({.size = size_of(id)});
  return graph;
}

// A graph's arguments come first, so every other variable moves up.
Graph Partitioner::backward() const {
  Graph graph = half(true);
  std::vector<Variable> arguments;
  std::map<VariableId, VariableId> new_ids;
  const auto add_argument = [&](VariableId id, std::string name) {
    new_ids[id] = static_cast<VariableId>(arguments.size());
    arguments.push_back(joint_.variables[id]);
    arguments.back().name = std::move(name);
  };
  for (const VariableId id : saved_variables_) {
    add_argument(id, fmt::format("saved[{}]", arguments.size()));
  }
  for (const ExpressionId id : saved_symbols_) {
    arguments.push_back(
        {.kind = Variable::Kind::integer, .sizes = {size_of(id)}, .name = symbols_.text(id)});
  }
  for (size_t i = 0; i < count_; ++i) {
    if (boundary_.cotangents[i] == kNone) continue;
    add_argument(boundary_.cotangents[i],
                 count_ > 1 ? fmt::format("cotangent[{}]", i) : "cotangent");
  }
  graph.arguments = static_cast<int>(arguments.size());
  graph.variables.insert(graph.variables.begin(), arguments.begin(), arguments.end());
  std::ranges::copy(gradients(), std::back_inserter(graph.results));

  const auto move = [&](VariableId& id) {
    if (id != kNone) id = new_ids.contains(id) ? new_ids[id] : id + graph.arguments;
  };
  for (Variable& x : graph.variables) move(x.ragged);
  for (Input& result : graph.results) move(result.variable);
  for (Node& node : graph.nodes) {
    for (Input& input : node.inputs) move(input.variable);
    std::ranges::for_each(node.results, move);
  }
  auto next_integer = static_cast<VariableId>(saved_variables_.size());
  for (ExpressionId id = 0; id < symbols_.size(); ++id) {
    if (symbols_[id].kind != Expression::Kind::symbol) continue;
    Symbol& symbol = graph.symbols->symbol(id);
    move(symbol.variable);
    if (symbol.measure == Measure::same_lengths) move(symbol.other);
    if (!saved_symbols_.contains(id)) continue;
    symbol.measure = Measure::integer;
    symbol.variable = next_integer++;
  }
  return graph;
}

}  // namespace

Partition partition(Graph joint, const Boundary& boundary) {
  // What is dead or constant need not be saved.
  remove_dead_code(joint);
  fold_constants(joint);
  remove_dead_code(joint);
  const Partitioner partitioner(joint, boundary);
  Partition halves{partitioner.forward(), partitioner.backward()};
  remove_dead_code(halves.forward);
  return halves;
}

}  // namespace jagged::tracing
