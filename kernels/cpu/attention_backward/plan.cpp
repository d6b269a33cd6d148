#include "kernels/cpu/attention_backward/plan.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "kernels/cpu/attention_backward/relative_tables.h"

namespace jagged::kernels::cpu {
namespace {

// Costs are in the multiply-adds of the forward call, which has 2 products to this one's 5.
constexpr double kMinTaskCost = 4e5;
constexpr double kTasksPerThread = 24;
// Moving a key or a query costs as much as multiplying it with this many of the other.
constexpr double kMoveCost = 12;
// A head that is done twice over takes 7 products.
constexpr double kTwiceOver = 7.0 / 5;

struct HeadSize {
  HeadSize(const AttentionArgs& args, int64_t sequence)
      : rows(args.query_lengths.lengths[sequence] * args.group()), keys(args.key_count(sequence)) {
    // The middle query stands for the others.
    const int64_t seen =
        count_visible(args, sequence, args.query_lengths.lengths[sequence] / 2, kEverything);
    cost = (static_cast<double>(rows) * static_cast<double>(seen) +
            kMoveCost * static_cast<double>(rows + keys)) *
           static_cast<double>(args.head_size() + args.value_size());
  }

  int64_t rows;
  int64_t keys;
  double cost;
};

class Planner {
 public:
  Planner(BackwardPlan& plan, const AttentionArgs& args, int threads)
      : plan_(plan), args_(args), heads_(args.kv_heads()), threads_(threads) {
    for (int64_t i = 0; i < args.query_lengths.count; ++i) head_cost_ += HeadSize(args, i).cost;
    share_ = head_cost_ * static_cast<double>(heads_) / threads;
    if (threads > 1) target_ = std::max(share_ / kTasksPerThread, kMinTaskCost);
  }

  void add_by_cost() {
    // Cheap sequences share a task with their neighbours in memory. As in the forward call, such
    // tasks start long, and shrink as the work runs out.
    double share_left = share_;
    bool is_open = false;
    for (int64_t i = 0; i < args_.query_lengths.count; ++i) {
      const HeadSize size(args_, i);
      const double cost = size.cost * static_cast<double>(heads_);
      share_left -= cost / threads_;
      if (cost > target_) {
        is_open = false;
        add_heads(i, size);
        continue;
      }
      if (!is_open) plan_.tasks.push_back(task_for({i, i}, {0, heads_}));
      include(plan_.tasks.back(), size);
      is_open = plan_.tasks.back().cost < std::max(share_left / kRunsPerThread, target_);
    }
  }

  void add_by_tables() {
    const int64_t count = args_.query_lengths.count;
    const int64_t run = RelativeTables::sequences_per_run(args_);
    for (int64_t first = 0; first < count; first += run) {
      BackwardTask task = task_for({first, first}, {0, 1});
      for (int64_t i = first; i < std::min(first + run, count); ++i)
        include(task, HeadSize(args_, i));
      for (int64_t head = 0; head < heads_; ++head) {
        task.kv_heads = {head, head + 1};
        plan_.tasks.push_back(task);
      }
    }
  }

  void add_shared_keys() {
    for (int64_t head = 0; head < heads_; ++head) {
      add_keys({.sequences = {0, args_.query_lengths.count},
                .kv_heads = {head, head + 1},
                .cost = head_cost_},
               args_.key_count(0));
    }
  }

 private:
  BackwardTask task_for(Span sequences, Span kv_heads) const {
    return {.sequences = sequences, .kv_heads = kv_heads, .of_keys = !args_.shares_keys()};
  }

  // Gives `task` its next sequence.
  void include(BackwardTask& task, const HeadSize& size) {
    ++task.sequences.end;
    task.cost += size.cost * static_cast<double>(task.kv_heads.size());
    if (task.of_keys) plan_.most_keys = std::max(plan_.most_keys, size.keys);
  }

  void add_heads(int64_t sequence, const HeadSize& size) {
    const bool is_whole = size.cost <= std::max(share_ * kTwiceOver, target_);
    const int64_t step = std::max<int64_t>(static_cast<int64_t>(target_ / size.cost), 1);
    for (int64_t head = 0; head < heads_; head += step) {
      BackwardTask task = task_for({sequence, sequence}, {head, std::min(head + step, heads_)});
      task.of_keys &= is_whole;
      include(task, size);
      if (is_whole) {
        plan_.tasks.push_back(task);
        continue;
      }
      add_pieces(task, &BackwardTask::rows, size.rows, kBackwardRowBlock);
      if (!args_.shares_keys()) add_keys(task, size.keys);
    }
  }

  void add_keys(BackwardTask task, int64_t keys) {
    task.of_queries = false;
    task.of_keys = true;
    plan_.most_keys =
        std::max(plan_.most_keys, add_pieces(task, &BackwardTask::keys, keys, kBackwardKeyBlock));
  }

  // Adds copies of `task` that cover `count` of its rows or keys in whole blocks, and gives their
  // size.
  int64_t add_pieces(BackwardTask task, Span BackwardTask::*cut, int64_t count, int64_t block) {
    const double wanted = static_cast<double>(count) * std::min(target_ / task.cost, 1.0);
    const int64_t step = (static_cast<int64_t>(wanted) / block + 1) * block;
    task.cost = target_;
    for (int64_t first = 0; first < count; first += step) {
      task.*cut = {first, first + step};
      plan_.tasks.push_back(task);
    }
    return std::min(step, count);
  }

  BackwardPlan& plan_;
  const AttentionArgs& args_;
  int64_t heads_;
  int threads_;
  // The costs of one KV head of all sequences, of a thread's part of the call, and of a task.
  double head_cost_ = 0;
  double share_ = 0;
  double target_ = INFINITY;
};

}  // namespace

BackwardPlan::BackwardPlan(const AttentionBackwardArgs& args, int threads,
                           std::pmr::memory_resource* memory)
    : tasks(memory) {
  if (args.forward.query_lengths.count == 0) return;
  Planner planner(*this, args.forward, threads);
  args.relative_bias != nullptr ? planner.add_by_tables() : planner.add_by_cost();
  if (args.forward.shares_keys()) planner.add_shared_keys();
  if (threads > 1) std::ranges::sort(tasks, std::greater(), &BackwardTask::cost);
}

}  // namespace jagged::kernels::cpu
