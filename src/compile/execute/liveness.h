#pragma once

#include <vector>

#include "src/ir/graph.h"

namespace jagged::tracing {

// When each variable comes and goes, as positions among the nodes. A result lasts until the
// position after the last.
struct Liveness {
  static constexpr int kBeforeStart = -1;

  explicit Liveness(const Graph& graph);

  std::vector<VariableId> owners;
  std::vector<int> defined;
  // As an input, in a type, or to read a symbol from.
  std::vector<int> last_used;
  // For an owner: through any of its views.
  std::vector<int> memory_last_used;
};

// Of a tensor, or of a batch's values.
int64_t estimated_bytes(const Variable& variable);

}  // namespace jagged::tracing
