#pragma once

#include "src/trace/recorder.h"

namespace jagged::tracing {

struct Halves {
  // Its results are the function's, and then what it saves.
  Graph forward;
  // From what was saved, and then the cotangents, to the gradients.
  Graph backward;
};

// Cuts a trace of both ways where it turns. Both halves keep its numbering of expressions.
Halves split(Graph joint, const Turn& turn);

}  // namespace jagged::tracing
