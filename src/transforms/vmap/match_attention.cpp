// From the product with the values, back through the softmax to the product with the keys.

#include <algorithm>
#include <cmath>
#include <set>

#include "kernels/interface/attention/attention.h"
#include "src/ops/table.h"
#include "src/transforms/vmap/attention_pattern.h"

namespace jagged::tracing {
namespace {

using Bias = AttentionPattern::Bias;
using detail::Elementwise;

// Bounds the search, which may try both sides of each sum.
constexpr int kMaxSteps = 256;

// Beside this, float32 keeps nothing of a score that a softmax could use.
bool is_masking(std::optional<double> x, DType dtype) {
  return x && *x <= (dtype == DType::float16 ? -65504 : -1e9);
}

SymInt heads_in(const Shape& sizes) { return product(std::span(sizes).first(sizes.size() - 2)); }

bool have_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 &&
         std::equal(a.end() - 2, a.end(), b.end() - 2, known_equal) &&
         provably_equal(heads_in(a), heads_in(b));
}

class AttentionMatcher {
 public:
  // A finite mask hides a key only from a query that sees another. One that sees none weighs all
  // keys alike, so such a mask is no ordinary bias, and no window, unless that is ruled out.
  enum class FiniteMasks : uint8_t { hide, are_numbers };

  AttentionMatcher(const Body& body, const Facts& facts, FiniteMasks masks)
      : body_(body), facts_(facts), masks_(masks) {}

  std::optional<AttentionPattern> match(const Node& product) {
    const VariableId weights = product.inputs[0].variable;
    AttentionPattern pattern{.value = product.inputs[1].variable,
                             .output = body_.sizes(product.results[0])};
    if (!is_pairs(body_.sizes(weights)) || body_.sizes(pattern.value).size() < 2 ||
        !provably_equal(heads_in(body_.sizes(weights)), heads_in(pattern.output)) ||
        !is_head_size(pattern.output.back())) {
      return std::nullopt;
    }
    const Node* softmax = source_of(weights);
    const bool clears_nan = is_nan_cleared(softmax);
    if (clears_nan) softmax = source_of(softmax->inputs[2].variable);
    if (softmax == nullptr || softmax->op != &kSoftmax ||
        softmax->dim() + 1 != std::ssize(body_.sizes(softmax->results[0])) ||
        !match_scores(softmax->inputs[0].variable, 1, pattern)) {
      return std::nullopt;
    }
    std::erase_if(pattern.biases, [&](const Bias& x) { return becomes_window(x, pattern); });
    for (Bias& bias : pattern.biases) {
      bias.is_relative = facts_.follows_offset(bias.variable) && !bias.is_finite_mask();
      pattern.gives_nan |= !clears_nan && !is_finite_table(bias);
    }
    if (!is_right_where_no_key_is_seen(pattern)) return std::nullopt;
    return pattern;
  }

 private:
  bool is_right_where_no_key_is_seen(const AttentionPattern& pattern) const {
    const auto& [left, right] = pattern.options.window;
    if (std::ranges::any_of(pattern.biases, &Bias::is_finite_mask)) {
      return pattern.biases.size() == 1 && pattern.biases[0].replaces_scores &&
             !pattern.options.causal && !left && !right;
    }
    return !has_finite_window_ || std::ranges::none_of(pattern.biases, [&](const Bias& x) {
      std::set<VariableId> seen;
      return !x.is_relative || x.hides_where || has_masking_number(x.variable, seen);
    });
  }

  // In it, or in what it is made of.
  bool has_masking_number(VariableId id, std::set<VariableId>& seen) const {
    const Node* node = seen.insert(id).second ? body_.producer(id) : nullptr;
    if (node == nullptr) return false;
    const auto is_huge = [](double x) { return is_masking(-std::abs(x), DType::float16); };
    if (const Formula* formula = facts_.formula(id)) {
      return std::ranges::any_of(formula->pieces,
                                 [&](const Formula::Piece& x) { return is_huge(x.line.constant); });
    }
    for (size_t k = 0; k < node->inputs.size(); ++k) {
      if ((node->op->elementwise && is_huge(facts_.constant(*node, k).value_or(0))) ||
          has_masking_number(node->inputs[k].variable, seen)) {
        return true;
      }
    }
    return false;
  }

  bool is_pairs(const Shape& sizes) const {
    const auto rank = std::ssize(sizes);
    return body_.sequences().varying_dims(sizes) == Dims{rank - 2, rank - 1};
  }

  bool is_head_size(const SymInt& size) const {
    return !body_.sequences().varies(size) && !depends_on_data(size) && size > 0 &&
           size <= kernels::kMaxHeadSize;
  }

  // The node behind the views and conversions that leave each head's matrix as it is.
  const Node* source_of(VariableId id) const {
    const Node* node = body_.producer(id);
    while (node != nullptr && is_transparent(*node))
      node = body_.producer(node->inputs[0].variable);
    return node;
  }

  bool is_transparent(const Node& node) const {
    const Op* op = node.op;
    if (op == &kPermute) return std::ranges::is_sorted(node.call().attribute<Dims>("dims"));
    if (op == &kTo)
      return is_floating_point(body_.variable(node.inputs[0].variable).dtype) &&
             is_floating_point(body_.variable(node.results[0]).dtype);
    return (op == &kView || op == &kReshape || op == &kExpand || op == &kClone ||
            op == &kContiguous) &&
           keeps_matrices(node, 0);
  }

  bool keeps_matrices(const Node& node, size_t input) const {
    const VariableId id = node.inputs[input].variable;
    return id != kNone && have_same_matrices(body_.sizes(id), body_.sizes(node.results[0]));
  }

  // where(isnan(x), 0, x).
  bool is_nan_cleared(const Node* node) const {
    if (node == nullptr || node->op->elementwise != Elementwise::where) return false;
    const Node* test = body_.producer(node->inputs[0].variable);
    return test != nullptr && test->op->elementwise == Elementwise::isnan &&
           test->inputs[0].variable == node->inputs[2].variable && facts_.constant(*node, 1) == 0;
  }

  // `factor` is what the variable is multiplied by on its way to the softmax, or to the cap's tanh.
  bool match_scores(VariableId id, double factor, AttentionPattern& pattern) {
    const Node* node = source_of(id);
    if (node == nullptr || ++steps_ > kMaxSteps || !(factor > 1e-20 && factor < 1e20)) return false;
    if (node->op == &kMatmul) return match_product(*node, factor, pattern);
    if (!node->op->elementwise) return false;
    for (size_t k = 0; k < node->inputs.size(); ++k) {
      AttentionPattern tried = pattern;
      if (!keeps_matrices(*node, k) || !match_through(*node, k, factor, tried)) continue;
      pattern = std::move(tried);
      return true;
    }
    return false;
  }

  // If input k holds the scores.
  bool match_through(const Node& node, size_t k, double factor, AttentionPattern& pattern) {
    const auto inner = [&](double by) {
      return match_scores(node.inputs[k].variable, by, pattern);
    };
    const Bias like = {.scores = body_.sizes(node.results[0]), .factor = factor};
    const bool is_capped = pattern.options.softcap.has_value();
    const auto other = [&] { return facts_.constant(node, 1 - k).value_or(0); };
    switch (node.op->elementwise.value()) {
      case Elementwise::mul: return inner(factor * other());
      case Elementwise::div: return k == 0 && other() > 0 && inner(factor / other());
      case Elementwise::add:
        return !is_capped && add_bias(node.inputs[1 - k].variable, like, pattern) && inner(factor);
      case Elementwise::sub:
        return !is_capped && k == 0 &&
               add_bias(node.inputs[1].variable, {.scores = like.scores, .factor = -factor},
                        pattern) &&
               inner(factor);
      case Elementwise::where:
        return !is_capped && k > 0 &&
               add_mask(node, k, {.scores = like.scores, .factor = factor, .replaces_scores = true},
                        pattern) &&
               inner(factor);
      case Elementwise::tanh: pattern.options.softcap = factor; return !is_capped && inner(factor);
      default: return false;
    }
  }

  bool match_product(const Node& node, double scale, AttentionPattern& pattern) const {
    pattern.query = node.inputs[0].variable;
    pattern.keys = node.inputs[1].variable;
    pattern.scores = body_.sizes(node.results[0]);
    pattern.options.scale = scale;
    return body_.sizes(pattern.query).size() >= 2 && body_.sizes(pattern.keys).size() >= 2 &&
           is_head_size(body_.sizes(pattern.query).back());
  }

  // For a `where` that gives input `kept`, or else a masking number.
  bool add_mask(const Node& node, size_t kept, Bias like, AttentionPattern& pattern) const {
    const std::optional<double> fill = facts_.constant(node, 3 - kept);
    const DType dtype = body_.variable(node.results[0]).dtype;
    if (!fill || !is_masking(*fill * like.factor, dtype)) return false;
    if (std::isfinite(*fill) && masks_ == FiniteMasks::are_numbers) return false;
    like.variable = node.inputs[0].variable;
    like.hides_where = kept == 2;
    // As a bias, it too must leave nothing of the score.
    like.fill = std::min(*fill, -1e30);
    pattern.biases.push_back(std::move(like));
    return true;
  }

  // The parts of a sum may each take a faster way.
  bool add_bias(VariableId id, Bias like, AttentionPattern& pattern) {
    if (id == kNone || ++steps_ > kMaxSteps) return false;
    const Node* node = facts_.formula(id) == nullptr ? body_.producer(id) : nullptr;
    const auto is_tensor = [&](size_t k) { return node->inputs[k].variable != kNone; };
    const auto add_part = [&](size_t k) {
      return add_bias(node->inputs[k].variable, like, pattern);
    };
    if (node != nullptr && node->op == &kExpand) return add_part(0);
    const auto function = node != nullptr ? node->op->elementwise : std::nullopt;
    if (function == Elementwise::add && is_tensor(0) && is_tensor(1))
      return add_part(0) && add_part(1);
    for (const size_t kept : {1, 2}) {
      if (function == Elementwise::where && is_tensor(kept) && add_mask(*node, kept, like, pattern))
        return add_part(kept);
    }
    like.variable = id;
    pattern.biases.push_back(std::move(like));
    return true;
  }

  // If it hides all but one run of offsets, and each query still sees a key.
  bool becomes_window(const Bias& bias, AttentionPattern& pattern) {
    const Formula* formula = facts_.formula(bias.variable);
    if (formula == nullptr || (!formula->constant() && !facts_.follows_offset(bias.variable))) {
      return false;
    }
    const std::vector<Formula::Piece>& pieces = formula->pieces;
    std::vector<size_t> visible;
    bool is_finite = false;
    for (size_t k = 0; k < pieces.size(); ++k) {
      const double x = pieces[k].line.constant;
      if (!pieces[k].line.is_constant()) return false;
      if (bias.hides_where ? (x != 0) != *bias.hides_where : x == 0) {
        visible.push_back(k);
      } else if (!bias.hides_where &&
                 !is_masking(x * bias.factor, body_.variable(bias.variable).dtype)) {
        return false;
      } else {
        is_finite |= std::isfinite(bias.hides_where ? bias.fill : x);
      }
    }
    if (visible.size() != 1 || (is_finite && masks_ == FiniteMasks::are_numbers)) return false;
    const bool has_left = visible[0] > 0;
    const bool has_right = visible[0] + 1 < pieces.size();
    const int64_t left = -pieces[visible[0]].from;
    const int64_t right = has_right ? pieces[visible[0] + 1].from - 1 : 0;
    const bool is_square = known_equal(pattern.scores.back(), pattern.scores.end()[-2]);
    if (left < 0 || right < 0 || (has_left && !is_square)) return false;
    const auto narrow = [](std::optional<SymInt>& side, int64_t to) {
      side = sym_min(side.value_or(to), to);
    };
    if (has_left) narrow(pattern.options.window.left, left);
    if (has_right && right > 0) narrow(pattern.options.window.right, right);
    pattern.options.causal |= has_right && right == 0;
    has_finite_window_ |= is_finite;
    return true;
  }

  // Such a bias hides no key, and is spared the check.
  bool is_finite_table(const Bias& bias) const {
    const Node* node = body_.producer(bias.variable);
    while (node != nullptr && node->op->try_view != nullptr) {
      node = body_.producer(node->inputs[0].variable);
    }
    if (!bias.is_relative || node == nullptr || node->op != &kEmbedding) return false;
    return body_.recorder().deduce_from(node->inputs[0].variable, [](const Tensor& table) {
      const TracerScope untraced(nullptr);
      return std::ranges::all_of(table.to_vector<float>(),
                                 [](float x) { return std::isfinite(x); });
    });
  }

  const Body& body_;
  const Facts& facts_;
  const FiniteMasks masks_;
  int steps_ = 0;
  bool has_finite_window_ = false;
};

}  // namespace

std::optional<AttentionPattern> match_attention(const Body& body, const Facts& facts,
                                                const Node& node) {
  if (node.op != &kMatmul || body.variable(node.results[0]).kind != Variable::Kind::tensor) {
    return std::nullopt;
  }
  using enum AttentionMatcher::FiniteMasks;
  std::optional<AttentionPattern> pattern = AttentionMatcher(body, facts, hide).match(node);
  return pattern ? std::move(pattern) : AttentionMatcher(body, facts, are_numbers).match(node);
}

}  // namespace jagged::tracing
