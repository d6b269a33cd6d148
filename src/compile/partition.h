#pragma once

#include "src/transforms/record.h"

namespace jagged::tracing {

struct Partition {
  // Its results are the function's, and then what it saves.
  Graph forward;
  // From what was saved, and then the cotangents, to the gradients.
  Graph backward;
};

// Splits a joint graph at the forward/backward boundary. Both halves keep its numbering of
// expressions.
Partition partition(Graph joint, const Boundary& boundary);

}  // namespace jagged::tracing
