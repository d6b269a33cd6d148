#pragma once

#include <memory_resource>
#include <vector>

#include "kernels/cpu/attention/plan.h"
#include "kernels/interface/attention/backward.h"

// How a backward call is cut into tasks. Rows are numbered as in the forward call.
//
// Each gradient is summed by one task, block by block in order, and blocks lie at fixed positions
// of their sequence. So no cut changes a bit, and cuts may suit the thread count.
namespace jagged::kernels::cpu {

inline constexpr int64_t kBackwardKeyBlock = 64;
inline constexpr int64_t kBackwardRowBlock = 96;

// Some whole sequences or heads. A head too large for one thread is done twice over instead: in
// pieces of its rows for the query's gradient, and in pieces of its keys for the other two. So
// is every head of shared keys, a piece of which takes all sequences in turn.
struct BackwardTask {
  Span sequences;
  Span kv_heads;
  Span rows = kEverything;
  Span keys = kEverything;
  bool of_queries = true;
  bool of_keys = true;
  double cost = 0;
};

struct BackwardPlan {
  BackwardPlan(const AttentionBackwardArgs& args, int threads, std::pmr::memory_resource* memory);

  // Costliest first.
  std::pmr::vector<BackwardTask> tasks;
  // The most keys whose gradients a task sums at once.
  int64_t most_keys = 0;
};

}  // namespace jagged::kernels::cpu
