// Elementwise functions, each the only user of the one before, become one pass over memory.

#include <algorithm>

#include "src/compile/passes/passes.h"
#include "src/compile/passes/uses.h"
#include "src/ops/table.h"

namespace jagged::tracing {
namespace {

using detail::Elementwise;
using kernels::ChainStep;

struct Chain {
  std::vector<VariableId> inputs;
  std::vector<ChainStep> steps;
};

// A chain does not round between its steps, which would move these functions' jumps.
bool jumps(Elementwise function) {
  using enum Elementwise;
  constexpr std::array kJumping = {sign,  floor,        ceil,         round,
                                   trunc, floor_divide, trunc_divide, remainder};
  return std::ranges::count(kJumping, function) > 0;
}

// None unless it computes floats, from tensors and fixed numbers.
std::optional<ChainStep> step_of(const Graph& graph, const Node& node) {
  const std::optional<Elementwise> function = node.op->elementwise;
  if (!function || jumps(*function) || !is_floating_point(graph.variables[node.results[0]].dtype)) {
    return std::nullopt;
  }
  ChainStep step{*function, static_cast<uint8_t>(node.inputs.size())};
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    if (node.inputs[k].size) return std::nullopt;
    if (!node.inputs[k].is_absent()) continue;
    step.sources[k] = ChainStep::kNumber;
    step.numbers[k] = std::visit([](auto x) { return static_cast<float>(x); },
                                 number_operand(node.attributes, k).value());
  }
  return step;
}

// `before`, which gives input `link` of `node`, and then `step`. Inputs keep their order, since the
// first batch among them decides the result's Ragged.
std::optional<Chain> extended(Chain before, const Node& node, ChainStep step, size_t link) {
  Chain chain{.inputs = {}, .steps = std::move(before.steps)};
  const auto source_of = [&](VariableId id) {
    if (std::ranges::count(chain.inputs, id) == 0) chain.inputs.push_back(id);
    return static_cast<uint8_t>(std::ranges::find(chain.inputs, id) - chain.inputs.begin());
  };
  std::vector<uint8_t> moved_to;
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    if (k == link) {
      std::ranges::transform(before.inputs, std::back_inserter(moved_to), source_of);
      step.sources[k] = ChainStep::kPrevious;
    } else if (!node.inputs[k].is_absent()) {
      step.sources[k] = source_of(node.inputs[k].variable);
    }
  }
  if (chain.inputs.size() > kernels::kMaxInputs || chain.steps.size() == kernels::kMaxChainSteps) {
    return std::nullopt;
  }
  for (ChainStep& earlier : chain.steps) {
    for (uint8_t& source : std::span(earlier.sources).first(earlier.operands)) {
      if (source < ChainStep::kPrevious) source = moved_to[source];
    }
  }
  // As the plain operation does.
  if (step.function == Elementwise::pow && step.sources[1] == ChainStep::kNumber &&
      step.numbers[1] == 2) {
    step = {Elementwise::mul, 2, {step.sources[0], step.sources[0]}};
  }
  chain.steps.push_back(step);
  return chain;
}

Node chain_node(const Graph& graph, const Chain& chain, const Node& last) {
  Node node{
      .op = &kChained,
      .attributes = {{"steps", chain.steps}, {"dtype", graph.variables[last.results[0]].dtype}},
      .results = last.results,
      .call_site = last.call_site};
  for (const VariableId id : chain.inputs) node.inputs.push_back({id});
  return node;
}

}  // namespace

void fuse_elementwise_chains(Graph& graph) {
  const Uses uses(graph);
  // For each variable, the chain that ends in it.
  std::vector<std::optional<Chain>> chains(graph.variables.size());
  for (Node& node : graph.nodes) {
    const std::optional<ChainStep> step = step_of(graph, node);
    if (!step) continue;
    const VariableId result = node.results[0];
    std::optional<Chain>& longest = chains[result];
    longest = extended({}, node, *step, node.inputs.size());
    for (size_t link = 0; link < node.inputs.size(); ++link) {
      const VariableId id = node.inputs[link].variable;
      if (uses.sole_producer(node.inputs[link]) == nullptr) continue;
      const std::optional<Chain>& before = chains[id];
      // What is broadcast would be computed again for each copy.
      if (!before || !have_same_shape(graph.variables[id], graph.variables[result])) continue;
      std::optional<Chain> chain = extended(*before, node, *step, link);
      if (chain && (!longest || chain->steps.size() > longest->steps.size()))
        longest = std::move(chain);
    }
    if (longest && longest->steps.size() > 1) node = chain_node(graph, *longest, node);
  }
}

}  // namespace jagged::tracing
