#pragma once

#include <vector>

#include "src/ir/graph.h"

namespace jagged::tracing {

// Where a graph's variables come from and go, as it was when this was made.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  // As an input, a destination or a result of the graph.
  int count(VariableId id) const { return counts_[id]; }
  // The position of its node; kNone for an argument or a constant.
  int producer(VariableId id) const { return id == kNone ? kNone : producers_[id]; }
  // Whether the caller gets its memory, and so may write to it.
  bool escapes(VariableId id) const { return escapes_[owners_[id]]; }
  // Whether it touches no memory that any node writes to, and so may move, merge or fold.
  bool is_pure(const Node& node) const;
  // Whether it is pure, reads no state, and gives the caller nothing: each result of each call must
  // be its own.
  bool can_share_results(const Node& node) const;
  // The pure node whose one result is used only here.
  const Node* sole_producer(const Input& input) const;

 private:
  const Graph& graph_;
  std::vector<VariableId> owners_;
  std::vector<int> counts_;
  std::vector<int> producers_;
  std::vector<bool> escapes_;
  std::vector<bool> is_written_;
};

// Whether the two have one shape in every call. Batches may differ in their holes.
bool have_same_shape(const Variable& a, const Variable& b);

}  // namespace jagged::tracing
