#include "src/transforms/vmap/facts.h"

#include <algorithm>

#include "jagged/factories.h"
#include "src/ops/table.h"

namespace jagged::tracing {
namespace {

bool is_conversion(const Op* op) { return op == &kTo || op == &kClone || op == &kContiguous; }
bool is_dense_reshape(const Op* op) { return op == &kView || op == &kReshape; }

double as_double(const Scalar& x) {
  return std::visit([](auto value) { return static_cast<double>(value); }, x.value());
}

std::optional<int64_t> dim_after_reshape(const Shape& from, int64_t dim, const Shape& to) {
  for (int64_t at = 0; at < std::ssize(to); ++at) {
    if (survives_reshape(from, dim, to, at)) return at;
  }
  return std::nullopt;
}

}  // namespace

Facts::Facts(Body& body) : body_(body) {
  const auto learn = [&](const Node& node) {
    const VariableId id = node.results[0];
    if (body.variable(id).kind != Variable::Kind::tensor) return;
    std::optional<Formula> formula = infer(node);
    // An index that is broadcast later would not count.
    const auto is_single = [&](int64_t dim) { return is_known_one(body.sizes(id)[dim]); };
    if (formula && std::ranges::none_of(formula->dims, is_single))
      formulas_[id] = std::move(formula);
  };
  std::ranges::for_each(body.shared_nodes, learn);
  for (Node& node : body.nodes) {
    if (body.variable(node.results[0]).kind != Variable::Kind::tensor) continue;
    learn(node);
    rewrite(node);
    if (infer_follows_offset(node)) follows_offset_.insert(node.results[0]);
  }
}

const Formula* Facts::formula(VariableId id) const {
  const auto [it, is_new] = formulas_.try_emplace(id);
  if (is_new) {
    it->second = body_.recorder().deduce_from(id, [](const Tensor& x) { return Formula::of(x); });
  }
  return it->second ? &*it->second : nullptr;
}

std::optional<double> Facts::constant(const Node& node, size_t input) const {
  const auto& [id, size] = node.inputs[input];
  if (size) return size->is_symbolic() ? std::nullopt : std::optional<double>(size->value());
  if (id == kNone) return as_double(number_operand(node.attributes, input));
  const Formula* known = formula(id);
  return known != nullptr ? known->constant() : std::nullopt;
}

bool Facts::has_become_a_view(VariableId id) const {
  for (; !passed_on_.contains(id); id = body_.producer(id)->inputs[0].variable) {
    const Node* node = body_.producer(id);
    if (node == nullptr || node->op->try_view == nullptr) return false;
  }
  return true;
}

std::optional<Formula> Facts::infer(const Node& node) const {
  const Op* op = node.op;
  if (op == &kFull || op == &kFullLike) {
    const DType dtype = body_.variable(node.results[0]).dtype;
    const TracerScope untraced(nullptr);
    return Formula::of(full({}, node.call().attribute<Scalar>("value"), dtype, Device::cpu()));
  }
  if (op == &kArange) {
    const std::optional<double> start = constant(node, 0);
    const std::optional<double> step = constant(node, 2);
    if (!start || !step || std::abs(*step) > static_cast<double>(kMaxElements)) return std::nullopt;
    const bool is_single = is_known_one(body_.sizes(node.results[0])[0]);
    const Formula::Line line = {is_single ? 0 : static_cast<int64_t>(*step), 0, *start};
    return Formula{{0}, {{.line = line}}}.tidied();
  }
  if (op->elementwise || is_conversion(op)) return infer_elementwise(node);
  // Folding a lookup in a stored table would drop the check of its ids.
  const bool looks_up =
      (op == &kEmbedding || op == &kIndexSelect) &&
      (body_.is_mapped(node.inputs[0].variable) || !body_.is_mapped(node.results[0]));
  const bool moves_elements = is_dense_reshape(op) || op == &kExpand || op == &kPermute ||
                              op == &kSlice || looks_up || op == &kTransfer || op == &kStopGradient;
  const Formula* x = moves_elements ? formula(node.inputs[0].variable) : nullptr;
  if (x == nullptr) return std::nullopt;
  return x->constant() ? *x : infer_view(node, *x);
}

std::optional<Formula> Facts::infer_elementwise(const Node& node) const {
  const auto rank = std::ssize(body_.sizes(node.results[0]));
  std::vector<Formula> inputs;
  for (const Input& input : node.inputs) {
    if (const std::optional<double> number = constant(node, inputs.size())) {
      inputs.push_back(Formula::of(*number));
      continue;
    }
    const Formula* x = input.variable != kNone ? formula(input.variable) : nullptr;
    if (x == nullptr) return std::nullopt;
    const int64_t added = rank - std::ssize(body_.sizes(input.variable));
    inputs.push_back(x->moved([&](int64_t dim) { return dim + added; }).value());
  }
  return elementwise_formula(body_.recorder().graph(), node, inputs);
}

std::optional<Formula> Facts::infer_view(const Node& node, const Formula& x) const {
  const Shape& from = body_.sizes(node.inputs[0].variable);
  const Shape& to = body_.sizes(node.results[0]);
  if (is_dense_reshape(node.op)) {
    return x.moved([&](int64_t dim) { return dim_after_reshape(from, dim, to); });
  }
  if (node.op == &kPermute) {
    const Dims& dims = node.call().attribute<Dims>("dims");
    return x.moved([&](int64_t dim) { return std::ranges::find(dims, dim) - dims.begin(); });
  }
  if (node.op == &kSlice) {
    const std::optional<double> start = constant(node, 1);
    if (!start || *start < 0 || *start > INT32_MAX || constant(node, 3) != 1) return std::nullopt;
    return x.sliced(node.dim(), static_cast<int64_t>(*start)).tidied();
  }
  if (node.op == &kEmbedding || node.op == &kIndexSelect) return std::nullopt;
  return x.moved([&](int64_t dim) { return dim + std::ssize(to) - std::ssize(from); });
}

bool Facts::infer_follows_offset(const Node& node) const {
  const Sequences& sequences = body_.sequences();
  const Shape& sizes = body_.sizes(node.results[0]);
  const Dims varying = sequences.varying_dims(sizes);
  if (varying.size() != 2) return false;
  if (const Formula* own = formula(node.results[0])) {
    return own->constant() || (own->dims == varying && own->follows_offset());
  }
  const auto is_fit = [&](const Input& input) {
    if (input.size) return !sequences.varies(*input.size);
    if (!body_.is_mapped(input.variable) || follows_offset(input.variable)) return true;
    const Formula* known = formula(input.variable);
    return known != nullptr && known->constant().has_value();
  };
  const Op* op = node.op;
  if (op->elementwise || is_conversion(op)) return std::ranges::all_of(node.inputs, is_fit);
  if (op == &kEmbedding) {
    return !body_.is_mapped(node.inputs[0].variable) && follows_offset(node.inputs[1].variable);
  }
  if (node.inputs.empty() || !follows_offset(node.inputs[0].variable)) return false;
  const Shape& from = body_.sizes(node.inputs[0].variable);
  if (op == &kPermute) {
    const Dims& dims = node.call().attribute<Dims>("dims");
    return dims[varying[0]] < dims[varying[1]];
  }
  const auto survives = [&](int64_t dim, int64_t at) {
    return survives_reshape(from, dim, sizes, at);
  };
  return op == &kExpand || (is_dense_reshape(op) &&
                            std::ranges::equal(sequences.varying_dims(from), varying, survives));
}

// The operand that an elementwise node gives as it is.
std::optional<size_t> Facts::passed_operand(const Node& node) const {
  using detail::Elementwise;
  const auto beside = [&](double neutral, bool commutes) -> std::optional<size_t> {
    if (constant(node, 1) == neutral) return 0;
    return commutes && constant(node, 0) == neutral ? std::optional<size_t>(1) : std::nullopt;
  };
  const bool is_bool = body_.variable(node.results[0]).dtype == DType::boolean;
  switch (node.op->elementwise.value()) {
    case Elementwise::add:
    case Elementwise::bitwise_or:
    case Elementwise::logical_or: return beside(0, true);
    case Elementwise::sub: return beside(0, false);
    case Elementwise::mul:
    case Elementwise::logical_and: return beside(1, true);
    case Elementwise::bitwise_and: return is_bool ? beside(1, true) : std::nullopt;
    case Elementwise::div: return beside(1, false);
    case Elementwise::where:
      if (const std::optional<double> condition = constant(node, 0)) return *condition != 0 ? 1 : 2;
      return std::nullopt;
    default: return std::nullopt;
  }
}

void Facts::rewrite(Node& node) {
  const Variable& result = body_.variable(node.results[0]);
  const Formula* own = formula(node.results[0]);
  const std::optional<double> value = own != nullptr ? own->constant() : std::nullopt;
  Node simpler{.results = node.results, .call_site = node.call_site};
  if (value) {
    const Scalar fill =
        is_floating_point(result.dtype) ? Scalar(*value) : Scalar(static_cast<int64_t>(*value));
    simpler.op = &kFull;
    simpler.attributes = {{"value", fill}, {"dtype", result.dtype}, {"device", result.device}};
  } else if (const auto passed = node.op->elementwise ? passed_operand(node) : std::nullopt) {
    const VariableId operand = node.inputs[*passed].variable;
    if (operand == kNone || body_.variable(operand).dtype != result.dtype) return;
    simpler.op = &kExpand;
    simpler.inputs = {{operand}};
    passed_on_.insert(node.results[0]);
  } else {
    return;
  }
  for (const SymInt& size : result.sizes) simpler.inputs.push_back({.size = size});
  node = std::move(simpler);
}

}  // namespace jagged::tracing
