#include "src/trace/cached_trace.h"

#include <algorithm>

#include "src/core/fail.h"
#include "src/ops/operand.h"
#include "src/trace/split.h"

namespace jagged::tracing {

Signature::Leaf::Leaf(const Value& value) : kind(value.index()), has_data(!lacks_data(value)) {
  if (const auto* size = std::get_if<SymInt>(&value)) {
    has_data = !size->is_nested() && !size->is_symbolic();
    return;
  }
  if (!std::holds_alternative<Tensor>(value)) lengths_device = ragged_of(value).device();
  if (std::holds_alternative<Ragged>(value)) return;
  const Operand x(value);
  dtype = x.dtype();
  rank = x.dim();
  ragged_dim = x.batch() != nullptr ? x.batch()->ragged_dim() : 0;
  device = x.values().device();
}

std::string Signature::Leaf::text() const {
  if (kind == Value(SymInt()).index()) return "an integer";
  const std::string lengths = "lengths on " + describe(lengths_device);
  if (kind == Value(Ragged()).index()) return "a Ragged with " + lengths;
  return fmt::format(
      "{} of {} dimensions on {}{}", describe(dtype), rank, describe(device),
      ragged_dim > 0 ? fmt::format(", ragged in {} with {}", ragged_dim, lengths) : "");
}

Signature::Signature(const detail::Traceable& call)
    : structure_(call.structure),
      leaves_(call.leaves.begin(), call.leaves.end()),
      differentiation_(call.differentiation) {}

bool Signature::admits(const detail::Traceable& call) const {
  return call.structure == structure_ && current_device() == device_ &&
         call.differentiation == differentiation_ &&
         std::ranges::equal(leaves_, call.leaves, {}, {}, [](const Value& x) { return Leaf(x); });
}

std::string Signature::difference(const detail::Traceable& call) const {
  if (call.structure != structure_) {
    return fmt::format("the arguments are {}, and were {}", call.structure, structure_);
  }
  for (size_t i = 0; i < std::min(leaves_.size(), call.leaves.size()); ++i) {
    if (const Leaf now(call.leaves[i]); now != leaves_[i]) {
      return fmt::format("{} is {}, and was {}", call.names()[i], now.text(), leaves_[i].text());
    }
  }
  if (call.differentiation != differentiation_) return "the call asks for other gradients";
  return fmt::format("the current device is {}, and was {}", describe(current_device()),
                     describe(device_));
}

CachedTrace::CachedTrace(const detail::Traceable& call, const PackedConstants& known)
    : signature(call) {
  Recording recording = Recorder::trace(call, OnObstacle::stop);
  Graph& graph = recording.graph;
  for (VariableId id = 0; id < std::ssize(graph.variables); ++id) {
    const Value& value = id < graph.arguments ? call.leaves[id] : graph.variables[id].constant;
    if (lacks_data(value)) {
      fail("compile", "{} is only a shape, for trace and examine; a program needs data",
           Operand(value));
    }
  }
  if (recording.turn) {
    turn = std::move(*recording.turn);
    Halves halves = split(std::move(graph), turn);
    packed = optimize(halves.backward, known);
    backward = std::make_unique<Executable>(std::move(halves.backward));
    graph = std::move(halves.forward);
  }
  std::ranges::move(optimize(graph, known), std::back_inserter(packed));
  model = std::move(recording.model);
  executable = std::make_unique<Executable>(std::move(graph));
}

std::optional<Miss> CachedTrace::miss(const detail::Traceable& call) const {
  if (!signature.admits(call)) return Miss{signature.difference(call)};
  return executable->check_guards(call.leaves);
}

}  // namespace jagged::tracing
