#pragma once

#include <vector>

#include "src/compile/execute/size_program.h"

namespace jagged::tracing {

// One allocation, for the tensors whose sizes become known at one stage. Those of a slot are never
// alive together, so each call makes the slot as large as the largest of them.
struct Arena {
  // The positions of the first and the last node that need it.
  int first = 0;
  int last = 0;
  std::vector<std::vector<VariableId>> slots;
};

struct MemoryPlan {
  MemoryPlan(const Graph& graph, const Liveness& liveness, const SizeProgram& sizes);

  // For each node, whether its results lie in arenas. Others come from the context, one by one.
  std::vector<bool> is_planned;
  std::vector<Arena> arenas;
};

}  // namespace jagged::tracing
