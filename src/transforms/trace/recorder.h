#pragma once

#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "src/core/symbols/tracer.h"
#include "src/ir/graph.h"
#include "src/transforms/trace/captured_tensors.h"

namespace jagged::tracing {

enum class OnObstacle : uint8_t { stop, carry_on };

// Writes down what a function does with symbolic values.
class Recorder final : public Tracer {
 public:
  // What the gradients keep here, since a rule's operations are recorded like any others.
  struct Gradients {
    int open_tapes = 0;
    // By position, the writes that a gradient rule made, and whose rule it was.
    std::map<size_t, const Op*> writing_rules;
  };

  // It adds what the function captures to `watch`, if any. Call sites end at the stack frame
  // `frame`.
  Recorder(const detail::Traceable& function, OnObstacle on_obstacle, Watch* watch,
           const void* frame);

  // In this order, around the call of the function, while it is the active tracer.
  Values add_arguments();
  void add_results(const Values& results);
  void finish_captures();

  Input input_of(const Value& value);
  Value value_of(const Input& input) const;
  // The variable that owns its memory.
  VariableId owner(VariableId id) const { return notes_[id].owner; }
  VariableId owner_of(const Value& value) { return owner(input_of(value).variable); }
  // A variable of its type and layout that no node defines.
  Value add_free_variable(const Value& like);

  // What `deduce` finds in a constant tensor's elements, or else an empty result. The trace may
  // rely on it, since any change to them is then noticed.
  template <class Deduce>
  auto deduce_from(VariableId id, const Deduce& deduce) const {
    const Tensor* x = captured_.readable(id);
    auto found = x != nullptr ? deduce(*x) : decltype(deduce(*x)){};
    if (found) captured_.rely_on(id);
    return found;
  }

  // For vmap: the length of one of these sequences, a tensor that stands for one, and taking back
  // what was made from those, which is of no use outside the mapped function.
  SymInt add_length(const Ragged& ragged, std::string name);
  Tensor add_free_tensor(DType dtype, Shape sizes, Device device);
  void withdraw(VariableId id);

  // While a rule runs, the call site of the node that it is for.
  std::optional<int>& call_site_override() { return call_site_override_; }
  Graph& graph() { return graph_; }
  Gradients& gradients() { return gradients_; }
  // These two only when examining.
  const std::vector<Examination::Obstacle>& obstacles() const { return obstacles_; }
  double flops() const;

  const Symbols& symbols() const override { return *graph_.symbols; }
  Values record(const Op& op, const Call& call, const Value& out) override;
  void will_read(const Tensor& x) override { captured_.will_read(x); }
  void will_expose(const Tensor& x) override { captured_.will_expose(x); }
  bool may_overlap(const Value& a, const Value& b) override;
  bool share_owner(const Value& a, const Value& b) override { return owner_of(a) == owner_of(b); }
  bool is_differentiating() const override { return gradients_.open_tapes > 0; }
  int call_site() override;
  void obstruct(const std::string& problem) override;
  void* stand_in(int64_t bytes) override;

  Ragged lift(const Ragged& ragged) override;
  std::optional<Ragged> example(const Ragged& ragged) const override;
  SymInt measure(const Ragged& ragged, Measure measure) override;
  SymInt piece_end(const Ragged& ragged, int piece, int64_t budget) override;
  Ragged packed(const Ragged& ragged) override;
  Ragged on_host(const Ragged& ragged) override;
  Tensor offsets(const Ragged& ragged) override;
  Tensor lengths(const Ragged& ragged) override;
  bool same_lengths(const SymbolicLengths& a, const SymbolicLengths& b) override;

 private:
  // What the recorder knows of a variable, and the graph does not keep.
  struct Note {
    // The real value behind an argument or a constant.
    Value example = {};
    VariableId owner = kNone;
    // A Ragged's handle; for its offsets or lengths, that too, and which of them it is.
    std::optional<Ragged> ragged = {};
    const Op* list = nullptr;
    // Of the node whose first result it is.
    double flops = 0;
    bool is_withdrawn = false;
  };
  // What all Raggeds with one nested int have in common.
  struct Lengths {
    std::shared_ptr<const SymbolicLengths> symbol;
    // The first that had them.
    VariableId source = kNone;
    SymInt batch_size;
    std::map<Measure, SymInt> measured = {};
  };

  // recorder_arguments.cpp
  Value add_argument(VariableId id);
  Ragged add_argument_ragged(VariableId id);

  // recorder.cpp
  VariableId add_variable(Variable variable, Value example = {});
  SymInt add_symbol(Symbol symbol, Range range);
  int stage_of(VariableId id) const;
  void check_not_withdrawn(VariableId id) const;
  VariableId variable_of(const Tensor& x);
  VariableId variable_of(const JaggedTensor& x);
  VariableId variable_of(const Ragged& ragged) { return symbolic_part(lift(ragged))->variable; }
  Value own_copy(const Value& result);
  Value add_result(const Type& type, Device device, Node& node);
  Tensor handle(VariableId id) const;
  // The one result of an accessor's node, which is added unless it is there already.
  VariableId access(const Op& op, VariableId from, const Variable& result);

  // recorder_raggeds.cpp
  int add_lengths(VariableId source, const SymInt& batch_size);
  Ragged add_ragged(VariableId id, const SymbolicRagged& ragged);
  Ragged add_built_ragged(const RaggedType& type, Node& node);
  std::optional<int> lengths_of_lists(const Node& node);
  Ragged derive_ragged(const Op& op, VariableId from, SymbolicRagged like);
  Tensor list(const Op& op, const Ragged& ragged, const SymInt& size);
  void set_ragged(Variable& batch, const Ragged& ragged, int64_t ragged_dim);
  std::string name_of(const Lengths& lengths) const;

  const detail::Traceable& function_;
  const OnObstacle on_obstacle_;
  const void* const frame_;
  Graph graph_;
  CapturedTensors captured_;
  Gradients gradients_;
  std::optional<int> call_site_override_;
  std::vector<Examination::Obstacle> obstacles_;
  std::vector<Note> notes_;
  std::map<CallSite, int> call_sites_;
  std::set<int> obstructed_sites_;
  // What a size that depends on data is taken to be: the most tokens among the arguments.
  int64_t guessed_tokens_ = 0;
  std::vector<std::unique_ptr<void, decltype(&std::free)>> stand_ins_;

  // By the address behind a captured Ragged, which its variable keeps alive.
  std::unordered_map<const void*, VariableId> captured_raggeds_;
  std::map<std::tuple<const Op*, VariableId, VariableId, int64_t>, VariableId> accessed_;
  std::vector<Lengths> lengths_;
  // By the variables of the offsets and lengths, until something is written.
  std::map<std::pair<VariableId, VariableId>, int> lengths_by_lists_;
  std::unordered_map<std::string, Ragged> built_raggeds_;
  // By family, or for is_packed by variable.
  std::map<std::pair<Measure, int>, SymInt> measured_;
  std::map<std::pair<int, int>, Ragged> packed_by_family_and_device_;
};

}  // namespace jagged::tracing
