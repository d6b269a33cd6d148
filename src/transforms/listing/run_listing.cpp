#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "jagged/copy.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ir/graph.h"
#include "src/ir/verify.h"
#include "src/ops/array.h"
#include "src/ops/linear/product.h"
#include "src/ops/table.h"
#include "src/transforms/listing/listing.h"

namespace jagged::tracing {
namespace {

constexpr std::string_view kListingName = "Function";

// In the form that a trace takes to be false where it depends on data.
bool violates(const SymInt& a, Relation relation, const SymInt& b) {
  switch (relation) {
    case Relation::eq: return a != b;
    case Relation::ne: return a - b == 0;
    case Relation::lt: return a >= b;
    case Relation::le: return a > b;
    case Relation::gt: return a <= b;
    case Relation::ge: break;
  }
  return a < b;
}

Value with_lengths_fetched(const Value& x) {
  if (const auto* batch = std::get_if<JaggedTensor>(&x)) return with_host_lengths(*batch);
  const auto* ragged = std::get_if<Ragged>(&x);
  return ragged != nullptr ? Value(on_host(*ragged)) : x;
}

// A kernel reads one device's memory, as does a Ragged. A view's lists may stay on the host.
void move_inputs(const Listing::Step& step, Values& inputs, Device gpu) {
  const auto is_there = [&](const Value& x) { return has_elements(x) && Array(x).device() == gpu; };
  const auto names_it = [&](const Attribute& x) {
    const auto* device = std::get_if<Device>(&x.value);
    return device != nullptr && *device == gpu;
  };
  if (step.op->launch == nullptr && step.op != &kFromOffsets) return;
  if (std::ranges::none_of(inputs, is_there) && std::ranges::none_of(step.attributes, names_it))
    return;
  // It has only the host's kernel.
  const Device device = step.op == &kLineUp ? Device::cpu() : gpu;
  for (Value& x : inputs) {
    if (has_elements(x))
      x = Array(x).visit([&](const auto& own) { return to(own, device); }).value();
  }
}

Values call_step(const Listing::Step& step, const Values& inputs, const Value& out) {
  const Op& op = *step.op;
  verify_inputs(op, inputs);
  if (!op.along.empty() && !inputs.empty()) {
    // A shape rule takes it from the public function, which has checked it.
    const auto dim = Call{op.name, inputs, step.attributes}.attribute<int64_t>(op.along);
    if (dim != -1) wrap_dim(op.public_name(), Array(inputs[0]), dim < 0 ? kMaxElements : dim);
  }
  // To a recorder, these are no calls.
  if (op.is_accessor || &op == &kJaggedOf || &op == &kOnHost) {
    return op.try_view({op.public_name(), inputs, step.attributes}, {});
  }
  if (&op == &kTransfer) {
    return {to(std::get<Tensor>(inputs[0]), std::get<Device>(step.attributes[0].value))};
  }
  // A GPU reads no panels.
  if (&op == &kPackedLinear && values_of(inputs[0]).device().is_cuda()) {
    const Tensor weight = unpacked_weight(std::get<Tensor>(inputs[1]), std::get<SymInt>(inputs[3]));
    return jagged::apply(kLinear, Values{inputs[0], weight, inputs[2]}, step.attributes);
  }
  return apply_again(op, inputs, step.attributes, out);
}

class ListingInterpreter {
 public:
  ListingInterpreter(const Listing& listing, const Values& arguments)
      : listing_(listing), slots_(listing.slots), sizes_(listing.sizes.size()) {
    for (const auto& [slot, constant] : listing.constants) slots_[slot] = constant;
    for (size_t i = 0; i < arguments.size(); ++i) slots_[listing.arguments[i]] = arguments[i];
  }

  Values run() && {
    auto condition = listing_.conditions.begin();
    for (size_t done = 0; done <= listing_.steps.size(); ++done) {
      for (; condition != listing_.conditions.end() && condition->after <= done; ++condition)
        check(*condition);
      if (done < listing_.steps.size()) run_step(listing_.steps[done]);
    }
    return values(listing_.results);
  }

 private:
  void run_step(const Listing::Step& step) {
    const KnownSource source(step.source.empty() ? KnownSource::text() : step.source);
    Values inputs = values(step.inputs);
    if (listing_.moved_to) move_inputs(step, inputs, *listing_.moved_to);
    const Value out = step.writes > step.op->updates ? slots_[step.results[0]] : Value();
    const Values results = call_step(step, inputs, out);
    if (results.size() < step.results.size()) {
      fail(kListingName, "{} has only {} results", step.op->name, results.size());
    }
    for (size_t i = step.writes; i < step.results.size(); ++i) {
      slots_[step.results[i]] = listing_.moved_to ? with_lengths_fetched(results[i]) : results[i];
    }
  }

  void check(const Listing::Condition& condition) {
    const Checks checks(condition.is_check ? kListingName : std::string_view());
    if (!violates(size(condition.a), condition.relation, size(condition.b))) return;
    std::vector<std::string> facts;
    for (const int part : parts_of({condition.a, condition.b}, true)) {
      const Symbol& symbol = listing_.sizes[part].symbol;
      if (symbol.origin.empty() || symbol.measure >= Measure::is_packed) continue;
      facts.push_back(fmt::format("{} = {}", symbol.origin, estimate(size(part))));
    }
    fail(kListingName, "it was recorded for calls in which {}{}{}", condition.text,
         facts.empty() ? "" : ", but here ", fmt::to_string(fmt::join(facts, ", ")));
  }

  Values values(const std::vector<Listing::Operand>& operands) {
    Values found;
    for (const auto [kind, index] : operands) {
      using Kind = Listing::Operand::Kind;
      found.push_back(kind == Kind::absent ? Value()
                      : kind == Kind::slot ? slots_[index]
                                           : Value(size(index)));
    }
    return found;
  }

  // In order, and only those that are not known yet unless `all` is set.
  std::set<int> parts_of(std::vector<int> left, bool all) const {
    std::set<int> found;
    while (!left.empty()) {
      const int next = left.back();
      left.pop_back();
      if ((!all && sizes_[next]) || !found.insert(next).second) continue;
      std::ranges::copy(listing_.sizes[next].expression.operands(), std::back_inserter(left));
    }
    return found;
  }

  const SymInt& size(int index) {
    for (const int part : parts_of({index}, false)) sizes_[part] = computed(listing_.sizes[part]);
    return sizes_[index].value();
  }

  SymInt computed(const Listing::Size& size) const {
    const Expression& x = size.expression;
    const auto known = [&](int index) { return sizes_[index].value(); };
    switch (x.kind) {
      case Expression::Kind::symbol: return measured(size.symbol);
      case Expression::Kind::quotient: return known(x.a) / known(x.b);
      case Expression::Kind::remainder: return known(x.a) % known(x.b);
      case Expression::Kind::min: return sym_min(known(x.a), known(x.b));
      case Expression::Kind::max: return sym_max(known(x.a), known(x.b));
      default: break;
    }
    SymInt total = 0;
    for (const Term& term : x.terms) {
      SymInt product = term.coefficient;
      for (const int factor : term.factors) product = product * known(factor);
      total = total + product;
    }
    return total;
  }

  SymInt measured(const Symbol& symbol) const {
    const Value& x = slots_[symbol.variable];
    if (symbol.measure == Measure::integer) return std::get<SymInt>(x);
    if (symbol.measure == Measure::size) return values_of(x).size(symbol.other);
    const Ragged& ragged = ragged_of(x);
    if (symbol.measure == Measure::batch_size) return ragged.batch_size();
    if (symbol.measure == Measure::same_lengths) {
      return ragged.nested_int() == ragged_of(slots_[symbol.other]).nested_int() ? 1 : 0;
    }
    if (active_tracer == nullptr) return measure(symbol, x, {});
    const Ragged lifted = active_tracer->lift(ragged);
    return symbol.measure == Measure::piece_end
               ? active_tracer->piece_end(lifted, symbol.other, symbol.budget)
               : active_tracer->measure(lifted, symbol.measure);
  }

  const Listing& listing_;
  Values slots_;
  std::vector<std::optional<SymInt>> sizes_;
};

}  // namespace

Values run_listing(const Listing& listing, const Values& arguments) {
  return ListingInterpreter(listing, arguments).run();
}

}  // namespace jagged::tracing
