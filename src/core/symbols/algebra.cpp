// Building expressions in their simplest form.

#include <algorithm>

#include "src/core/runtime/fail.h"
#include "src/core/symbols/symbols.h"
#include "src/core/tensor/access.h"

namespace jagged {
namespace {

// Multiplying out can double both at every step.
constexpr size_t kMaxTerms = 1024;
constexpr size_t kMaxFactors = 64;

int64_t coefficient(int64_t a, Expression::Kind kind, int64_t b) {
  const std::optional<int64_t> result = compute(a, kind, b);
  if (!result) fail("SymInt", "a symbolic size overflows 64 bits");
  return *result;
}

}  // namespace

SymInt Symbols::add_symbol(Symbol symbol, int64_t value, Range range) {
  entries_.push_back({{Kind::symbol, static_cast<int>(symbols_.size())}, symbol.stage, range});
  estimates_.push_back(value);
  symbols_.push_back(std::move(symbol));
  return size_of(size() - 1);
}

SymInt Symbols::combine(const SymInt& a, Kind kind, const SymInt& b) {
  return size_of(build(id_of(a), kind, id_of(b)));
}

ExpressionId Symbols::resolve(ExpressionId id) const {
  while (const auto next = entries_[id].replacement) id = *next;
  return id;
}

std::optional<int64_t> Symbols::constant(ExpressionId id) const {
  const Expression& x = (*this)[id];
  if (x.kind != Kind::sum || x.terms.size() > 1) return std::nullopt;
  if (x.terms.empty()) return 0;
  return x.terms[0].factors.empty() ? std::optional(x.terms[0].coefficient) : std::nullopt;
}

std::vector<ExpressionId> Symbols::parts_of(ExpressionId id) const {
  std::vector<ExpressionId> found;
  // Operands come first, so taking the highest meets each once.
  for (std::set<ExpressionId> left = {id}; !left.empty();) {
    found.push_back(left.extract(std::prev(left.end())).value());
    for (const ExpressionId operand : (*this)[found.back()].operands()) left.insert(operand);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<ExpressionId> Symbols::symbols_of(ExpressionId id) const {
  std::vector<ExpressionId> found = parts_of(id);
  std::erase_if(found, [&](ExpressionId part) { return (*this)[part].kind != Kind::symbol; });
  return found;
}

ExpressionId Symbols::id_of(const SymInt& size) {
  return size.is_symbolic() ? symbolic_part(size).id : number(size.value());
}

SymInt Symbols::size_of(ExpressionId id) {
  if (const auto value = constant(id)) return *value;
  return detail::Access::join<SymInt>(id, shared_from_this());
}

Terms Symbols::terms_of(ExpressionId id) const {
  if ((*this)[id].kind == Kind::sum) return (*this)[id].terms;
  return {Term{{id}, 1}};
}

ExpressionId Symbols::intern(Expression expression) {
  const auto [it, is_new] = interned_.try_emplace(expression, size());
  if (!is_new) return it->second;
  int latest = 0;
  for (const ExpressionId operand : expression.operands())
    latest = std::max(latest, stage(operand));
  // A call that needs a value that overflows reports it.
  estimates_.push_back(expression.evaluate(estimates_).value_or(Range::kEndless));
  entries_.push_back({std::move(expression), latest});
  return size() - 1;
}

ExpressionId Symbols::sum(Terms terms) {
  std::ranges::sort(terms, std::less());
  Terms merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient =
          coefficient(merged.back().coefficient, Kind::sum, term.coefficient);
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  const auto is_long = [](const Term& term) { return term.factors.size() > kMaxFactors; };
  if (merged.size() > kMaxTerms || std::ranges::any_of(merged, is_long)) {
    fail("SymInt",
         "a symbolic size is past the limit of {} terms of {} factors; pin part of it "
         "with value()",
         kMaxTerms, kMaxFactors);
  }
  if (merged.size() == 1 && merged[0].coefficient == 1 && merged[0].factors.size() == 1) {
    return merged[0].factors[0];
  }
  return intern({.terms = std::move(merged)});
}

ExpressionId Symbols::difference(ExpressionId a, ExpressionId b) {
  return build(a, Kind::sum, build(b, Kind::product, number(-1)));
}

ExpressionId Symbols::build(ExpressionId a, Kind kind, ExpressionId b) {
  if (kind == Kind::min || kind == Kind::max) return extreme(a, kind, b);
  if (kind == Kind::quotient || kind == Kind::remainder) return divide(a, kind, b);
  Terms left = terms_of(a);
  const Terms right = terms_of(b);
  if (kind == Kind::sum) {
    left.insert(left.end(), right.begin(), right.end());
    return sum(std::move(left));
  }
  Terms products;
  for (const Term& x : left) {
    for (const Term& y : right) {
      products.push_back({{}, coefficient(x.coefficient, Kind::product, y.coefficient)});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(products.back().factors));
    }
  }
  return sum(std::move(products));
}

// The terms that are multiples of the divisor leave the division.
ExpressionId Symbols::divide(ExpressionId a, Kind kind, ExpressionId b) {
  if (a == b) return number(kind == Kind::quotient ? 1 : 0);
  const Terms divisor = terms_of(b);
  Terms whole;
  Terms rest;
  for (Term& term : terms_of(a)) {
    if (divisor.size() != 1 || !std::ranges::includes(term.factors, divisor[0].factors) ||
        compute(term.coefficient, Kind::remainder, divisor[0].coefficient) != 0) {
      rest.push_back(std::move(term));
      continue;
    }
    whole.push_back({{}, coefficient(term.coefficient, Kind::quotient, divisor[0].coefficient)});
    std::ranges::set_difference(term.factors, divisor[0].factors,
                                std::back_inserter(whole.back().factors));
  }
  const ExpressionId dividend = sum(std::move(rest));
  const std::optional<int64_t> top = constant(dividend);
  const std::optional<int64_t> bottom = constant(b);
  ExpressionId part = dividend;
  if (top && bottom) {
    part = number(coefficient(*top, kind, *bottom));
  } else if (top != 0) {
    part = intern({kind, dividend, b});
    const Range over = range_of(dividend);
    const Range under = range_of(b);
    if (under.least >= 0 && kind == Kind::remainder) learn(part, {0, under.most - 1});
    if (under.least >= 0 && kind == Kind::quotient) {
      learn(part, {std::min<int64_t>(over.least, 0), std::max<int64_t>(over.most, 0)});
    }
  }
  return kind == Kind::quotient ? build(sum(std::move(whole)), Kind::sum, part) : part;
}

ExpressionId Symbols::extreme(ExpressionId a, Kind kind, ExpressionId b) {
  const bool is_min = kind == Kind::min;
  if (prove(a, Relation::le, b) == true) return is_min ? a : b;
  if (prove(a, Relation::ge, b) == true) return is_min ? b : a;
  const ExpressionId result = intern({kind, std::min(a, b), std::max(a, b)});
  const Range x = range_of(a);
  const Range y = range_of(b);
  learn(result, is_min ? Range{std::min(x.least, y.least), std::min(x.most, y.most)}
                       : Range{std::max(x.least, y.least), std::max(x.most, y.most)});
  for (const ExpressionId side : {a, b}) {
    learn(is_min ? difference(side, result) : difference(result, side), {.least = 0});
  }
  return result;
}

int Symbols::add_lengths() {
  lengths_classes_.push_back(static_cast<int>(lengths_classes_.size()));
  return lengths_classes_.back();
}

int Symbols::lengths_class(int lengths) const {
  while (lengths_classes_[lengths] != lengths) lengths = lengths_classes_[lengths];
  return lengths;
}

}  // namespace jagged
