#include "src/compile/execute/memory_plan.h"

#include <algorithm>
#include <map>

#include "src/core/tensor/shape.h"

namespace jagged::tracing {
namespace {

// At each end of the list, so that planning stays linear when many tensors are alive at once.
constexpr size_t kSlotsTried = 32;

// An example with hardly any tokens must still rank the tensors as a real batch would.
double typical_bytes(const Variable& x) {
  constexpr int64_t kMinTypicalSize = 64;
  auto bytes = static_cast<double>(element_size(x.dtype));
  for (const SymInt& size : x.sizes) {
    bytes *=
        static_cast<double>(std::max(estimate(size), size.is_symbolic() ? kMinTypicalSize : 0));
  }
  return bytes;
}

// A user's kernel could keep a handle to what it is given.
std::vector<bool> find_exposed(const Graph& graph, const Liveness& liveness) {
  std::vector<bool> is_exposed(graph.variables.size());
  const auto expose = [&](const Input& input) {
    if (input.variable != kNone) is_exposed[liveness.owners[input.variable]] = true;
  };
  std::ranges::for_each(graph.results, expose);
  for (const Node& node : graph.nodes) {
    if (node.op->effects == Effects::none) continue;
    std::ranges::for_each(node.inputs, expose);
    for (const VariableId id : node.results) expose({id});
  }
  return is_exposed;
}

// Largest first, so that the small ones fill the gaps between them.
Arena pack(std::vector<VariableId> tensors, const Graph& graph, const Liveness& liveness) {
  Arena arena{liveness.defined[tensors.front()], 0, {}};
  std::ranges::stable_sort(tensors, std::greater(),
                           [&](VariableId id) { return typical_bytes(graph.variables[id]); });
  // For each slot, from the last position of each of its tensors to the first.
  std::vector<std::map<int, int>> taken;
  for (const VariableId id : tensors) {
    const int first = liveness.defined[id];
    const int last = liveness.memory_last_used[id];
    size_t slot = 0;
    while (slot < taken.size()) {
      const auto next = taken[slot].lower_bound(first);
      if (next == taken[slot].end() || next->second > last) break;
      ++slot;
      if (slot == kSlotsTried) slot = std::max(slot, taken.size() - kSlotsTried);
    }
    taken.resize(std::max(taken.size(), slot + 1));
    arena.slots.resize(taken.size());
    taken[slot][last] = first;
    arena.slots[slot].push_back(id);
    arena.last = std::max(arena.last, last);
  }
  return arena;
}

}  // namespace

MemoryPlan::MemoryPlan(const Graph& graph, const Liveness& liveness, const SizeProgram& sizes) {
  const std::vector<bool> is_exposed = find_exposed(graph, liveness);
  // On a GPU each tensor carries its own order between streams.
  const auto can_be_planned = [&](VariableId id) {
    return !is_exposed[id] && !graph.variables[id].device.is_cuda();
  };
  std::map<int, std::vector<VariableId>> by_stage;
  for (const Node& node : graph.nodes) {
    is_planned.push_back(node.op->try_view == nullptr && node.writes == 0 &&
                         std::ranges::all_of(node.results, can_be_planned));
    if (!is_planned.back()) continue;
    for (const VariableId id : node.results) {
      int stage = 0;
      for (const SymInt& size : graph.variables[id].sizes)
        stage = std::max(stage, sizes.stage_of(size));
      by_stage[stage].push_back(id);
    }
  }
  for (auto& [stage, tensors] : by_stage)
    arenas.push_back(pack(std::move(tensors), graph, liveness));
}

}  // namespace jagged::tracing
