// The public form of a graph: only what is used, and with names.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "src/ir/graph.h"

namespace jagged::tracing {
namespace {

// Not the accessors that only types refer to.
std::vector<const Node*> shown_nodes(const Graph& graph) {
  std::vector<bool> is_used(graph.variables.size());
  const auto use = [&](const std::vector<Input>& inputs) {
    for (const Input& input : inputs) {
      if (input.variable != kNone) is_used[input.variable] = true;
    }
  };
  use(graph.results);
  std::vector<const Node*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op->is_accessor && !is_used[node->results[0]]) continue;
    use(node->inputs);
    for (const VariableId id : node->written()) is_used[id] = true;
    nodes.push_back(&*node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

class Exporter {
 public:
  explicit Exporter(const Graph& graph)
      : graph_(graph), indices_(graph.variables.size()), sources_(graph.call_sites.size()) {}

  Trace run() && {
    for (VariableId id = 0; id < graph_.arguments; ++id) {
      const Variable& argument = graph_.variables[id];
      const bool is_integer = argument.kind == Variable::Kind::integer;
      const Trace::Operand own = operand(is_integer ? Input{.size = argument.sizes[0]} : Input{id});
      trace_.arguments.push_back({argument.name, own});
    }
    Symbols& symbols = *graph_.symbols;
    for (const Guard& guard : symbols.guards()) {
      if (guard.is_implied) continue;
      trace_.guards.push_back(
          {symbols.text(guard), source(guard.call_site), symbols.depends_on_data(guard)});
    }
    for (const Node* node : shown_nodes(graph_)) add(*node);
    for (const Input& result : graph_.results) trace_.results.push_back(operand(result));
    return std::move(trace_);
  }

 private:
  void add(const Node& node) {
    Trace::Node shown{.operation = std::string(node.op->name),
                      .writes = node.writes,
                      .is_accessor = node.op->is_accessor,
                      .source = source(node.call_site)};
    for (const Input& input : node.inputs) shown.inputs.push_back(operand(input));
    for (const Attribute& attribute : node.attributes) {
      std::string text = attribute_text(attribute);
      if (!text.empty()) shown.attributes.emplace_back(attribute.name, std::move(text));
    }
    for (const VariableId id : node.results) shown.results.push_back(index_of(id));
    for (size_t i = node.writes; i < shown.results.size(); ++i) {
      trace_.variables[shown.results[i]].name =
          shown.is_accessor
              ? fmt::format("{}.{}()", trace_.variables[std::get<size_t>(shown.inputs[0])].name,
                            shown.operation)
              : fmt::format("%{}", ++results_named_);
    }
    trace_.nodes.push_back(std::move(shown));
  }

  Trace::Operand operand(const Input& input) {
    if (input.size) return Trace::Operand(std::in_place_type<SymInt>, *input.size);
    return input.is_absent() ? Trace::Operand() : Trace::Operand(index_of(input.variable));
  }

  size_t index_of(VariableId id) {
    std::optional<size_t>& index = indices_[id];
    if (index) return *index;
    const Variable& x = graph_.variables[id];
    std::string name = x.name;
    if (x.is_constant() && (name.empty() || names_.contains(name))) {
      name += fmt::format("{}{}", name.empty() ? "c" : "#", constants_named_++);
    }
    if (!name.empty()) names_.insert(name);
    trace_.variables.push_back({static_cast<Trace::Variable::Kind>(x.kind), std::move(name),
                                x.dtype, x.full_sizes(), x.device, x.is_constant()});
    return index.emplace(trace_.variables.size() - 1);
  }

  const std::string& source(int call_site) {
    std::optional<std::string>& known = sources_[call_site];
    return known ? *known : known.emplace(graph_.call_sites[call_site].source());
  }

  const Graph& graph_;
  Trace trace_;
  std::vector<std::optional<size_t>> indices_;
  std::vector<std::optional<std::string>> sources_;
  std::set<std::string> names_;
  int results_named_ = 0;
  int constants_named_ = 0;
};

}  // namespace

Trace to_trace(const Graph& graph) { return Exporter(graph).run(); }

}  // namespace jagged::tracing
