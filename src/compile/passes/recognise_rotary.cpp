// x * cos(angles) + cat(-second half, first half) * sin(angles), where the angles are
// positions * frequencies, twice.

#include "kernels/interface/attention/rotary.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/compile/passes/passes.h"
#include "src/compile/passes/patterns.h"
#include "src/core/tensor/shape.h"
#include "src/ops/table.h"

namespace jagged::tracing {
namespace {

using detail::Elementwise;

const Node* joined_halves(const Patterns& graph, VariableId id) {
  const Node* cat = graph.made_by(id, kCat);
  const bool fits =
      cat != nullptr && cat->inputs.size() == 2 && cat->dim() == std::ssize(graph[id].sizes);
  return fits ? cat : nullptr;
}

bool is_half_of(const Patterns& graph, VariableId id, VariableId x, int which) {
  const Node* slice = graph.made_by(id, kSlice);
  if (slice == nullptr || slice->inputs[0].variable != x) return false;
  const SymInt& half = graph[id].sizes.back();
  return slice->dim() == std::ssize(graph[x].sizes) && !half.is_symbolic() &&
         known_equal(graph[x].sizes.back(), 2 * half) &&
         known_equal(slice->inputs[1].size.value(), which * half) &&
         is_known_one(slice->inputs[3].size.value());
}

bool is_quarter_turn_of(const Patterns& graph, VariableId id, VariableId x) {
  const Node* cat = joined_halves(graph, id);
  if (cat == nullptr) return false;
  const auto [second, sign] = graph.scaled_once(cat->inputs[0].variable);
  return sign == -1 && is_half_of(graph, second, x, 1) &&
         is_half_of(graph, cat->inputs[1].variable, x, 0);
}

// The angles and the factor of a cosine or a sine that all heads of a token share.
Patterns::Scaled angles_of(const Patterns& graph, VariableId id, Elementwise function,
                           VariableId x) {
  Variable shared = graph[x];
  if (shared.sizes.size() == 3) shared.sizes[1] = 1;
  if (!have_same_shape(graph[id], shared)) return {kNone};
  id = graph.unshaped(id);
  if (!is_floating_point(graph[id].dtype)) return {kNone};
  if (const Node* cast = graph.made_by(id, kTo)) id = cast->inputs[0].variable;
  const auto [wave, factor] = graph.scaled(id);
  const Node* node = graph.made_by(wave, function);
  return {node != nullptr && graph[wave].dtype == DType::float32 ? node->inputs[0].variable : kNone,
          factor};
}

// Its frequencies and its positions.
std::optional<std::pair<VariableId, VariableId>> factors_of(const Patterns& graph,
                                                            VariableId angles) {
  const Node* cat = joined_halves(graph, angles);
  if (cat == nullptr || cat->inputs[0].variable != cat->inputs[1].variable) return std::nullopt;
  const Node* product = graph.made_by(cat->inputs[0].variable, Elementwise::mul);
  for (size_t k = 0; product != nullptr && k < 2; ++k) {
    const VariableId frequencies = product->inputs[k].variable;
    const Node* cast = graph.made_by(graph.unshaped(product->inputs[1 - k].variable), kTo);
    if (frequencies == kNone || cast == nullptr) continue;
    const Variable& list = graph[frequencies];
    const VariableId positions = graph.unshaped(cast->inputs[0].variable);
    if (list.kind == Variable::Kind::tensor && list.dtype == DType::float32 &&
        list.sizes.size() == 1 && graph[cast->results[0]].dtype == DType::float32 &&
        graph[positions].has_lengths_of(graph[angles]) && graph[positions].sizes.size() == 1 &&
        kernels::IndexDTypes::contains(graph[positions].dtype)) {
      return {{frequencies, positions}};
    }
  }
  return std::nullopt;
}

// With lengths on a GPU, the result has the spare tokens of its first operand.
bool can_be_rotated(const Variable& x, const Variable& result, bool comes_first) {
  return x.ragged_dim == 1 && (x.sizes.size() == 2 || x.sizes.size() == 3) &&
         x.dtype == result.dtype && have_same_shape(x, result) &&
         (comes_first || !result.has_gpu_lengths) && !x.sizes.back().is_symbolic() &&
         x.sizes.back() <= 2 * kernels::kMaxRotatedPairs;
}

// The order of the sum's terms, and of each one's factors, is in the bits of `order`.
bool recognise_rotation(const Patterns& graph, Node& sum, unsigned order) {
  const auto side = [&](const Node& node, int bit, bool other) {
    return node.inputs[(order >> bit & 1) ^ (other ? 1 : 0)].variable;
  };
  const Node* straight = graph.made_by(side(sum, 0, false), Elementwise::mul);
  const Node* turned = graph.made_by(side(sum, 0, true), Elementwise::mul);
  if (straight == nullptr || turned == nullptr) return false;
  const VariableId x = side(*straight, 1, false);
  const VariableId cosine = side(*straight, 1, true);
  const VariableId sine = side(*turned, 2, true);
  if (x == kNone || cosine == kNone || sine == kNone ||
      !can_be_rotated(graph[x], graph[sum.results[0]], order % 4 == 0) ||
      !is_quarter_turn_of(graph, side(*turned, 2, false), x)) {
    return false;
  }
  const auto [angles, scale] = angles_of(graph, cosine, Elementwise::cos, x);
  const Patterns::Scaled same = angles_of(graph, sine, Elementwise::sin, x);
  const auto factors =
      same.variable == angles && same.factor == scale ? factors_of(graph, angles) : std::nullopt;
  if (!factors) return false;
  replace_call(sum, kRotary, {{x}, {factors->first}, {factors->second}},
               {{"adjacent", false}, {"scale", Scalar(scale)}});
  return true;
}

}  // namespace

void recognise_rotary(Graph& graph) {
  const Patterns patterns(graph);
  for (Node& node : graph.nodes) {
    if (node.op->elementwise != Elementwise::add) continue;
    for (unsigned order = 0; order < 8 && !recognise_rotation(patterns, node, order);) ++order;
  }
}

}  // namespace jagged::tracing
