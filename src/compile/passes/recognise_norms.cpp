// x / sqrt(mean(x * x) + eps) is rms_norm, and of x - mean(x) it is layer_norm. Each then takes in
// the weight and the bias after it.

#include <cmath>

#include "src/compile/passes/passes.h"
#include "src/compile/passes/patterns.h"
#include "src/core/tensor/shape.h"
#include "src/ops/table.h"

namespace jagged::tracing {
namespace {

using detail::Elementwise;

bool has_features_last(const Variable& x) {
  return !x.sizes.empty() && x.ragged_dim != std::ssize(x.sizes);
}

// Whether it has one element for each row of x, in a shape that broadcasts along the row.
bool is_column_of(const Patterns& graph, VariableId id, VariableId x) {
  if (id == kNone || x == kNone || !has_features_last(graph[x])) return false;
  Variable column = graph[x];
  column.sizes.back() = 1;
  return graph[id].dtype == column.dtype && have_same_shape(graph[id], column);
}

// What it is the mean of, along the last dimension.
VariableId averaged(const Patterns& graph, VariableId id) {
  const Node* mean = graph.made_by(graph.unshaped(id), kMean);
  if (mean == nullptr) return kNone;
  const VariableId x = mean->inputs[0].variable;
  return mean->dim() + 1 == std::ssize(graph[x].full_sizes()) ? x : kNone;
}

bool is_square_of(const Patterns& graph, VariableId id, VariableId x) {
  if (const Node* power = graph.made_by(id, Elementwise::pow)) {
    return power->inputs[0].variable == x && number_in(*power, 1) == 2;
  }
  const Node* product = graph.made_by(id, Elementwise::mul);
  return product != nullptr && product->inputs[0].variable == x && product->inputs[1].variable == x;
}

// What it is that power of, 0.5 or -0.5.
VariableId radicand(const Patterns& graph, VariableId id, double power) {
  id = graph.unshaped(id);
  if (const Node* root = graph.made_by(id, power > 0 ? Elementwise::sqrt : Elementwise::rsqrt)) {
    return root->inputs[0].variable;
  }
  if (const Node* node = graph.made_by(id, Elementwise::pow)) {
    return number_in(*node, 1) == power ? node->inputs[0].variable : kNone;
  }
  if (power > 0) return kNone;
  if (const Node* inverse = graph.made_by(id, Elementwise::reciprocal)) {
    return radicand(graph, inverse->inputs[0].variable, -power);
  }
  const Node* quotient = graph.made_by(id, Elementwise::div);
  const bool is_inverse = quotient != nullptr && number_in(*quotient, 0) == 1;
  return is_inverse ? radicand(graph, quotient->inputs[1].variable, -power) : kNone;
}

// With input `k` as x.
bool recognise_norm(const Patterns& graph, Node& node, size_t k) {
  const bool divides = node.op->elementwise == Elementwise::div;
  const VariableId x = node.inputs[k].variable;
  const VariableId factor = node.inputs[1 - k].variable;
  if ((divides && k != 0) || !is_column_of(graph, factor, x)) return false;
  const VariableId variance = graph.unshaped(radicand(graph, factor, divides ? 0.5 : -0.5));
  const auto sum = graph.with_number(variance, Elementwise::add);
  if (!sum || !(sum->second >= 0 && std::isfinite(sum->second)) ||
      !is_square_of(graph, averaged(graph, sum->first), x)) {
    return false;
  }
  const Node* difference = graph.made_by(x, Elementwise::sub);
  const VariableId whole = difference != nullptr ? difference->inputs[0].variable : kNone;
  const bool is_centred = whole != kNone &&
                          is_column_of(graph, difference->inputs[1].variable, whole) &&
                          averaged(graph, difference->inputs[1].variable) == whole;
  replace_call(node, is_centred ? kLayerNorm : kRmsNorm, {{is_centred ? whole : x}, {}, {}},
               {{"eps", std::optional(sum->second)}});
  return true;
}

// With input `k` as the norm.
bool absorb_parameter(const Patterns& graph, Node& node, size_t k) {
  enum : uint8_t { kWeight = 1, kBias };
  const Node* norm = graph.uses().sole_producer(node.inputs[k]);
  const VariableId parameter = node.inputs[1 - k].variable;
  const size_t index = node.op->elementwise == Elementwise::mul ? kWeight : kBias;
  if (norm == nullptr || parameter == kNone || !graph.uses().is_pure(node) ||
      (norm->op != &kLayerNorm && (norm->op != &kRmsNorm || index == kBias)) ||
      !norm->inputs[index].is_absent() || !norm->inputs[kBias].is_absent()) {
    return false;
  }
  const Variable& x = graph[parameter];
  const Variable& normed = graph[norm->results[0]];
  if (x.kind != Variable::Kind::tensor || !is_floating_point(x.dtype) || x.sizes.size() != 1 ||
      !known_equal(x.sizes[0], normed.sizes.back()) ||
      normed.dtype != graph[node.results[0]].dtype) {
    return false;
  }
  std::vector<Input> inputs = norm->inputs;
  inputs[index] = {parameter};
  replace_call(node, *norm->op, std::move(inputs), norm->attributes);
  return true;
}

}  // namespace

void recognise_norms(Graph& graph) {
  const Patterns patterns(graph);
  for (Node& node : graph.nodes) {
    const std::optional<Elementwise> function = node.op->elementwise;
    const bool scales = function == Elementwise::mul || function == Elementwise::div;
    const bool is_affine = function == Elementwise::mul || function == Elementwise::add;
    for (const size_t k : {0, 1}) {
      if (scales && recognise_norm(patterns, node, k)) break;
      if (is_affine && absorb_parameter(patterns, node, k)) break;
    }
  }
}

}  // namespace jagged::tracing
