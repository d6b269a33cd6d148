// Turning calls into nodes, and their types into symbolic values.

#include "src/transforms/trace/recorder.h"

#include <algorithm>

#include "jagged/copy.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/destination.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged::tracing {

Recorder::Recorder(const detail::Traceable& function, OnObstacle on_obstacle, Watch* watch,
                   const void* frame)
    : function_(function),
      on_obstacle_(on_obstacle),
      frame_(frame),
      captured_(function, graph_, watch, [this](Variable x) {
        Value example = x.constant;
        return add_variable(std::move(x), std::move(example));
      }) {}

void Recorder::finish_captures() {
  for (const Tensor& x : captured_.overwritten()) {
    obstruct(fmt::format(
        "the function writes to the array {} after an operation has used it; give the operation "
        "a clone, or pass the array as an argument",
        describe(x)));
  }
  captured_.drop_needless_copies();
}

Values Recorder::record(const Op& op, const Call& call, const Value& out) {
  Node node{&op, {}, {call.attributes.begin(), call.attributes.end()}};
  node.call_site = call_site();
  for (const Value& input : call.inputs) check_own_trace(input);
  const Checks checks(call.name);
  const Types types = op.shape_rule(call);
  for (const Value& input : call.inputs) node.inputs.push_back(input_of(input));

  Values results;
  for (const Value& written : destinations(op, call, out)) {
    check_destination_type(call, types[node.writes++], written);
    if (const VariableId base = owner_of(written); graph_.variables[base].is_constant()) {
      obstruct(
          fmt::format("{} writes to {}, which may be memory that the function captured or "
                      "borrowed, and so a constant; clone it, or pass it as an argument",
                      call.name, describe(Operand(written))));
    }
    node.results.push_back(input_of(written).variable);
    results.push_back(written);
    lengths_by_lists_.clear();
    built_raggeds_.clear();
  }
  // The same call gives the same Ragged, and so the same nested int.
  const bool builds_ragged = types.size() == 1 && std::holds_alternative<RaggedType>(types[0]);
  const std::string key = builds_ragged ? call_key(node) : "";
  if (const auto found = built_raggeds_.find(key); found != built_raggeds_.end()) {
    return {found->second};
  }
  const Device device = builds_ragged ? Device() : result_device(op, call, out);
  while (results.size() < types.size()) {
    results.push_back(add_result(types[results.size()], device, node));
  }
  const VariableId first = node.results.front();
  graph_.nodes.push_back(std::move(node));
  if (on_obstacle_ == OnObstacle::carry_on && op.flops != nullptr) {
    notes_[first].flops += op.flops(call, types);
  }
  if (builds_ragged) built_raggeds_.emplace(key, std::get<Ragged>(results[0]));

  const auto* batch = std::get_if<JaggedType>(types.data());
  if (batch != nullptr && known_equal(batch->values.sizes[batch->ragged_dim - 1], kSizeFromData)) {
    const Ragged own = derive_ragged(kRaggedOf, first, *symbolic_part(lift(batch->ragged)));
    set_ragged(graph_.variables[first], own, batch->ragged_dim);
    results[0] = JaggedTensor(handle(first), own, batch->ragged_dim);
  }
  return results;
}

double Recorder::flops() const {
  double total = 0;
  for (const Note& note : notes_) total += note.is_withdrawn ? 0 : note.flops;
  return total;
}

void Recorder::add_results(const Values& results) {
  for (const Value& result : results) graph_.results.push_back(input_of(own_copy(result)));
}

// The caller may write to a result, and later calls must not see that.
Value Recorder::own_copy(const Value& result) {
  const auto* batch = std::get_if<JaggedTensor>(&result);
  const auto* dense = std::get_if<Tensor>(&result);
  if (batch == nullptr && dense == nullptr) return result;
  if (const VariableId base = owner_of(result); !graph_.variables[base].is_constant())
    return result;
  return batch != nullptr ? Value(clone(*batch)) : Value(clone(*dense));
}

Value Recorder::add_result(const Type& type, Device device, Node& node) {
  if (const auto* ragged = std::get_if<RaggedType>(&type)) return add_built_ragged(*ragged, node);
  const auto* batch = std::get_if<JaggedType>(&type);
  const std::optional<Ragged> ragged = batch ? std::optional(lift(batch->ragged)) : std::nullopt;
  const VariableId id = add_variable(
      {.dtype = values_type(type).dtype, .sizes = values_type(type).sizes, .device = device});
  node.results.push_back(id);
  if (const auto base = graph_.viewed(node, id)) notes_[id].owner = notes_[*base].owner;
  Shape& sizes = graph_.variables[id].sizes;
  for (int dim = 0; dim < std::ssize(sizes); ++dim) {
    if (!known_equal(sizes[dim], kSizeFromData)) continue;
    sizes[dim] = add_symbol({Measure::size, id, dim, 0, "", 'u'}, {0, kMaxElements});
  }
  check_sizes(node.op->public_name(), sizes);
  if (!ragged) return handle(id);
  set_ragged(graph_.variables[id], *ragged, batch->ragged_dim);
  return JaggedTensor(handle(id), *ragged, batch->ragged_dim);
}

Tensor Recorder::handle(VariableId id) const {
  const Variable& x = graph_.variables[id];
  Tensor tensor = placeholder_tensor(x.dtype, x.sizes, x.device, {graph_.symbols, id});
  const bool is_list = graph_.variables[notes_[id].owner].kind == Variable::Kind::ragged;
  return is_list ? read_only(tensor) : tensor;
}

Value Recorder::value_of(const Input& input) const {
  if (input.size) return *input.size;
  if (input.is_absent()) return {};
  const Variable& x = graph_.variables[input.variable];
  if (x.kind == Variable::Kind::ragged) return notes_[input.variable].ragged.value();
  if (x.kind == Variable::Kind::tensor) return handle(input.variable);
  return JaggedTensor(handle(input.variable), notes_[x.ragged].ragged.value(), x.ragged_dim);
}

VariableId Recorder::add_variable(Variable variable, Value example) {
  const VariableId id = graph_.add(std::move(variable));
  notes_.push_back({std::move(example), id});
  return id;
}

int Recorder::stage_of(VariableId id) const { return notes_[id].example.index() != 0 ? 0 : id + 1; }

SymInt Recorder::add_symbol(Symbol symbol, Range range) {
  const std::vector<VariableId> sources = graph_.sources(symbol);
  symbol.stage = std::max(stage_of(sources.front()), stage_of(sources.back()));
  int64_t value = std::min(guessed_tokens_, range.most);
  if (symbol.stage == 0) {
    const TracerScope untraced(nullptr);
    value =
        tracing::measure(symbol, notes_[sources.front()].example, notes_[sources.back()].example);
  } else if (symbol.measure == Measure::min_seqlen || symbol.measure == Measure::max_seqlen) {
    value /= std::max<int64_t>(estimate(graph_.variables[symbol.variable].batch_size), 1);
  }
  return graph_.symbols->add_symbol(std::move(symbol), value, range);
}

Input Recorder::input_of(const Value& value) {
  check_own_trace(value);
  if (const auto* x = std::get_if<Tensor>(&value)) return {variable_of(*x)};
  if (const auto* x = std::get_if<JaggedTensor>(&value)) return {variable_of(*x)};
  if (const auto* x = std::get_if<Ragged>(&value)) return {variable_of(*x)};
  const auto* size = std::get_if<SymInt>(&value);
  if (size == nullptr) return {};
  if (!size->is_nested()) return {.size = *size};
  obstruct("a nested int cannot be passed on by itself; pass its Ragged");
  return {.size = 0};
}

VariableId Recorder::variable_of(const Tensor& x) {
  const Placeholder* own = placeholder_of(x);
  if (own == nullptr || !own->symbols) return captured_.capture(x);
  check_not_withdrawn(own->variable);
  if (graph_.variables[own->variable].kind == Variable::Kind::tensor) return own->variable;
  return access(kValuesOf, own->variable,
                {.dtype = x.dtype(), .sizes = x.sizes(), .device = x.device()});
}

VariableId Recorder::variable_of(const JaggedTensor& x) {
  const Ragged ragged = lift(x.ragged());
  const VariableId lists = variable_of(ragged);
  if (const Placeholder* own = placeholder_of(x.values()); own != nullptr && own->symbols) {
    const Variable& whole = graph_.variables[own->variable];
    if (whole.ragged == lists && whole.ragged_dim == x.ragged_dim()) return own->variable;
  }
  Variable built{.dtype = x.dtype(), .sizes = x.values().sizes(), .device = x.device()};
  set_ragged(built, ragged, x.ragged_dim());
  return access(kJaggedOf, variable_of(x.values()), built);
}

VariableId Recorder::access(const Op& op, VariableId from, const Variable& result) {
  const auto [it, is_new] = accessed_.try_emplace({&op, from, result.ragged, result.ragged_dim});
  if (!is_new) return it->second;
  it->second = add_variable(result);
  Node node{.op = &op, .inputs = {{from}}, .results = {it->second}};
  if (&op == &kJaggedOf) {
    node.inputs.push_back({result.ragged});
    node.attributes.push_back({"ragged_dim", result.ragged_dim});
  }
  if (!op.is_accessor) node.call_site = call_site();
  if (graph_.viewed(node, it->second)) notes_[it->second].owner = notes_[from].owner;
  graph_.nodes.push_back(std::move(node));
  return it->second;
}

Value Recorder::add_free_variable(const Value& like) {
  const Tensor& values = values_of(like);
  Variable variable{.dtype = values.dtype(), .sizes = values.sizes(), .device = values.device()};
  if (const auto* batch = std::get_if<JaggedTensor>(&like)) {
    set_ragged(variable, lift(batch->ragged()), batch->ragged_dim());
  }
  return value_of({add_variable(std::move(variable))});
}

SymInt Recorder::add_length(const Ragged& ragged, std::string name) {
  // As a size that depends on data, it is never guessed, and what it must be is checked.
  const auto stage = static_cast<int>(graph_.variables.size()) + 1;
  const int64_t guess = guessed_tokens_ / std::max<int64_t>(estimate(ragged.batch_size()), 1);
  return graph_.symbols->add_symbol(
      {Measure::length, variable_of(ragged), 0, stage, std::move(name)}, guess, {0, kMaxElements});
}

Tensor Recorder::add_free_tensor(DType dtype, Shape sizes, Device device) {
  return handle(add_variable({.dtype = dtype, .sizes = std::move(sizes), .device = device}));
}

void Recorder::withdraw(VariableId id) { notes_[id].is_withdrawn = true; }

void Recorder::check_not_withdrawn(VariableId id) const {
  if (!notes_[id].is_withdrawn) return;
  throw TraceError("a value was used outside the mapped function that made it; return it instead");
}

// Two arguments may be the same memory in some call, and so may an argument and a capture.
bool Recorder::may_overlap(const Value& a, const Value& b) {
  const VariableId left = owner_of(a);
  const VariableId right = owner_of(b);
  return left == right || (stage_of(left) == 0 && stage_of(right) == 0);
}

int Recorder::call_site() {
  if (call_site_override_ && KnownSource::text().empty()) return *call_site_override_;
  CallSite site{.known = std::string(KnownSource::text())};
  if (site.known.empty()) site.known = function_.source();
  if (site.known.empty()) site = CallSite::here(frame_);
  const auto [it, is_new] = call_sites_.try_emplace(site, graph_.call_sites.size());
  if (is_new) graph_.call_sites.push_back(std::move(site));
  return it->second;
}

void Recorder::obstruct(const std::string& problem) {
  const int site = call_site();
  const std::string source = graph_.call_sites[site].source();
  if (on_obstacle_ == OnObstacle::stop) {
    throw TraceError(source.empty() ? problem + " (compile with -g1 to be told the line)"
                                    : source + ": " + problem);
  }
  if (obstructed_sites_.insert(site).second) obstacles_.push_back({problem, source});
}

void* Recorder::stand_in(int64_t bytes) {
  // The system gives no pages for zeros that are never written.
  stand_ins_.emplace_back(std::calloc(std::max<int64_t>(bytes, 1), 1), &std::free);
  if (!stand_ins_.back()) throw OutOfMemory("examine: there is no room for zeros to read instead");
  return stand_ins_.back().get();
}

}  // namespace jagged::tracing
