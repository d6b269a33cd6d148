#include "kernels/cpu/attention_backward/plan.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace jagged::kernels::cpu {
namespace {

// Costs are in the multiply-adds of the forward call, which has 2 products to this one's 5.
constexpr double kLeastTaskCost = 4e5;
constexpr double kTasksPerThread = 24;
// Moving a key or a query costs as much as multiplying it with this many of the other.
constexpr double kMoveCost = 12;
// A head that is done twice over takes 7 products.
constexpr double kTwiceOver = 7.0 / 5;

struct HeadSize {
  HeadSize(const AttentionArgs& args, int64_t sequence)
      : rows(args.query_lengths.lengths[sequence] * args.group()),
        keys(args.key_lengths.lengths[sequence]) {
    // The middle query stands for the others.
    const int64_t queries = args.query_lengths.lengths[sequence];
    const int64_t middle = args.visibility.first_position(queries, keys) + queries / 2;
    const int64_t seen =
        std::max<int64_t>(args.visibility.keys({middle, middle + 1}).within({0, keys}).size(), 0);
    cost = (static_cast<double>(rows) * static_cast<double>(seen) +
            kMoveCost * static_cast<double>(rows + keys)) *
           static_cast<double>(args.head_size() + args.value_size());
  }

  int64_t rows;
  int64_t keys;
  double cost;
};

// Adds copies of `task` that cover `count` of its rows or keys in whole blocks, and gives their
// size.
int64_t add_pieces(BackwardPlan& plan, BackwardTask task, Span BackwardTask::*cut, int64_t count,
                   int64_t block, double target) {
  const double wanted = static_cast<double>(count) * std::min(target / task.cost, 1.0);
  const int64_t step = (static_cast<int64_t>(wanted) / block + 1) * block;
  task.cost = target;
  for (int64_t first = 0; first < count; first += step) {
    task.*cut = {first, first + step};
    plan.tasks.push_back(task);
  }
  return std::min(step, count);
}

}  // namespace

BackwardPlan::BackwardPlan(const AttentionArgs& args, int threads,
                           std::pmr::memory_resource* memory)
    : tasks(memory) {
  const int64_t batch_size = args.query_lengths.count;
  const int64_t heads = args.kv_heads();
  double share = 0;
  for (int64_t i = 0; i < batch_size; ++i) {
    share += HeadSize(args, i).cost * static_cast<double>(heads) / threads;
  }
  const double target = threads > 1 ? std::max(share / kTasksPerThread, kLeastTaskCost) : INFINITY;

  // Cheap sequences share a task with their neighbours in memory.
  bool is_open = false;
  for (int64_t i = 0; i < batch_size; ++i) {
    const HeadSize size(args, i);
    const double cost = size.cost * static_cast<double>(heads);
    if (cost <= target) {
      if (!is_open) tasks.push_back({.sequences = {i, i}, .kv_heads = {0, heads}});
      ++tasks.back().sequences.end;
      tasks.back().cost += cost;
      is_open = tasks.back().cost < target;
      most_keys = std::max(most_keys, size.keys);
      continue;
    }
    is_open = false;
    const int64_t step = std::max<int64_t>(static_cast<int64_t>(target / size.cost), 1);
    for (int64_t head = 0; head < heads; head += step) {
      BackwardTask task{.sequences = {i, i + 1}, .kv_heads = {head, std::min(head + step, heads)}};
      task.cost = size.cost * static_cast<double>(task.kv_heads.size());
      if (size.cost <= std::max(share * kTwiceOver, target)) {
        tasks.push_back(task);
        most_keys = std::max(most_keys, size.keys);
        continue;
      }
      task.of_keys = false;
      add_pieces(*this, task, &BackwardTask::rows, size.rows, kBackwardRowBlock, target);
      std::swap(task.of_keys, task.of_queries);
      most_keys = std::max(most_keys, add_pieces(*this, task, &BackwardTask::keys, size.keys,
                                                 kBackwardKeyBlock, target));
    }
  }
  if (threads > 1) std::ranges::sort(tasks, std::greater(), &BackwardTask::cost);
}

}  // namespace jagged::kernels::cpu
