#pragma once

#include <functional>
#include <set>
#include <unordered_map>
#include <vector>

#include "src/core/tensor/watch.h"
#include "src/ir/graph.h"

namespace jagged::tracing {

// The tensors that a function captures, as constants of its graph. Each is read where it lies and
// watched, or else copied.
class CapturedTensors {
 public:
  using AddVariable = std::function<VariableId(Variable)>;

  // Without a watch, the graph is only to be looked at.
  CapturedTensors(const detail::Traceable& function, Graph& graph, Watch* watch,
                  AddVariable add_variable)
      : function_(function), graph_(graph), watch_(watch), add_variable_(std::move(add_variable)) {}

  VariableId capture(const Tensor& x);
  // The two halves of Recorder::deduce_from. Null if a change could go unnoticed.
  const Tensor* readable(VariableId id) const;
  void rely_on(VariableId id) const;
  // As Tracer's.
  void will_read(const Tensor& x);
  void will_expose(const Tensor& x);

  // These two come after the function has run.

  // Those that it wrote to, unseen, after an operation had used them.
  std::vector<Tensor> overwritten() const;
  void drop_needless_copies();

 private:
  struct Copied {
    Tensor tensor;
    VariableId variable;
  };
  struct InPlace {
    Tensor tensor;
    VariableId variable;
    int64_t version;
  };

  bool needs_copy(const Tensor& x) const;
  bool outlives_trace(const Tensor& x) const;
  VariableId add_constant(const Tensor& x, const Tensor& constant);

  const detail::Traceable& function_;
  Graph& graph_;
  Watch* const watch_;
  const AddVariable add_variable_;
  // By the address behind a captured handle, which `in_place_` keeps alive.
  std::unordered_map<const void*, VariableId> variables_;
  std::vector<InPlace> in_place_;
  std::vector<Copied> copied_;
  // By the address of captured memory, its latest copy.
  std::unordered_map<const void*, VariableId> copies_;
  // The memory that the function itself may have written to.
  std::set<const WriteState*> exposed_;
};

}  // namespace jagged::tracing
