#include "kernels/cpu/attention/plan.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/interface/arithmetic.h"

namespace jagged::kernels::cpu {
namespace {

// Costs are in multiply-adds. This many take about as long as waking a thread.
constexpr double kMinTaskCost = 1e6;
// An operation can be interrupted only between its tasks.
constexpr double kMaxTaskCost = 4e9;
// The last tasks decide how long threads wait for each other, so each gets many.
constexpr double kTasksPerThread = 24;
// A few rows are bound by reading, which is fastest with all heads together, so they are cut less.
constexpr double kFewRowsTasksPerThread = 3;
// Fetching a key or a query costs as much as multiplying it with this many of the other.
constexpr double kFetchCost = 12;

// Chunks have a fixed size so that a sequence's sums do not depend on its neighbours.
constexpr int64_t kKeysPerChunk = 512;
// This keeps the partial results to a sixteenth of the size of the values.
constexpr int64_t kMinKeysPerRow = 16;
constexpr int64_t kPartialFloatsPerWave = 4 << 20;

struct SegmentSize {
  SegmentSize(const AttentionArgs& args, const Segment& segment)
      : args(args), segment(segment), rows(segment.tokens.size() * args.group()) {}

  // For one KV head. The middle row stands for the others.
  double cost(Span some_rows, Span some_keys) const {
    const int64_t token =
        segment.tokens.begin + (some_rows.begin + some_rows.end) / 2 / args.group();
    const auto seen = static_cast<double>(count_visible(args, segment.sequence, token, some_keys));
    const auto count = static_cast<double>(some_rows.size());
    return (count * seen + kFetchCost * (count + seen)) *
           static_cast<double>(args.head_size() + args.value_size());
  }

  double whole_cost() const {
    return rows == 0 ? 0 : cost({0, rows}, kEverything) * static_cast<double>(args.kv_heads());
  }

  int64_t keys_per_chunk() const {
    return ceil_div(rows * kMinKeysPerRow, kKeysPerChunk) * kKeysPerChunk;
  }

  // Chunks are merged by their softmax's denominators, and for whole sequences.
  bool is_split() const {
    return rows > 0 && segment.keys.size() > keys_per_chunk() &&
           args.variant.weighting == Weighting::softmax &&
           segment.tokens.size() == args.query_lengths.lengths[segment.sequence];
  }

  const AttentionArgs& args;
  Segment segment;
  int64_t rows;
};

// Adds `task`, cut by heads and then by rows into pieces that cost about `target`.
void add_pieces(AttentionPlan& plan, const SegmentSize& size, AttentionTask task, double target) {
  const int64_t heads = size.args.kv_heads();
  const double heads_per_target = target / size.cost({0, size.rows}, task.keys);
  const auto most_heads =
      static_cast<int64_t>(std::clamp(heads_per_target, 1.0, static_cast<double>(heads)));
  const int64_t head_step = ceil_div(heads, ceil_div(heads, most_heads));
  const double rows_per_target = std::min(heads_per_target, 1.0) * static_cast<double>(size.rows);
  const int64_t row_step =
      ceil_div(static_cast<int64_t>(std::ceil(rows_per_target)), kRowQuantum) * kRowQuantum;

  for (int64_t head = 0; head < heads; head += head_step) {
    task.kv_heads = {head, std::min(head + head_step, heads)};
    for (int64_t row = 0; row < size.rows; row += row_step) {
      task.rows = {row, std::min(row + row_step, size.rows)};
      task.cost = size.cost(task.rows, task.keys) * static_cast<double>(task.kv_heads.size());
      plan.tasks.push_back(task);
    }
  }
}

void add_chunks(AttentionPlan& plan, const SegmentSize& size, AttentionTask task, double target) {
  const Span visible = size.segment.keys;
  const int64_t chunk = size.keys_per_chunk();
  const int64_t first_partial = std::ssize(plan.partial_offsets) - 1;
  task.partial = first_partial;
  for (int64_t key = visible.begin / chunk * chunk; key < visible.end; key += chunk) {
    task.keys = {key, key + chunk};
    add_pieces(plan, size, task, target);
    plan.partial_offsets.push_back(plan.partial_offsets.back() + size.segment.tokens.size());
    task.with_sinks = false;
    ++task.partial;
  }
  plan.splits.push_back({size.segment.sequence, {first_partial, task.partial}});
}

}  // namespace

Span wave_from(const AttentionArgs& args, const Segments& segments, int64_t first) {
  if (!args.shares_keys()) return {first, segments.size()};
  Span wave{first, first};
  for (int64_t floats = 0; wave.end < segments.size() && floats < kPartialFloatsPerWave;) {
    const SegmentSize size(args, segments[wave.end++]);
    if (!size.is_split()) continue;
    floats += ceil_div(size.segment.keys.size(), size.keys_per_chunk()) * size.rows *
              args.kv_heads() * args.value_size();
  }
  return wave;
}

AttentionPlan::AttentionPlan(const AttentionArgs& args, const Segments& segments, Span wave,
                             int threads, std::pmr::memory_resource* memory)
    : tasks(memory), splits(memory), partial_offsets(1, 0, memory) {
  double target = kMaxTaskCost;
  double few_rows_target = kMaxTaskCost;
  double total = 0;
  if (threads > 1) {
    for (int64_t i = wave.begin; i < wave.end; ++i)
      total += SegmentSize(args, segments[i]).whole_cost();
    target = std::clamp(total / (threads * kTasksPerThread), kMinTaskCost, kMaxTaskCost);
    few_rows_target =
        std::clamp(total / (threads * kFewRowsTasksPerThread), kMinTaskCost, kMaxTaskCost);
  }

  // Cheap segments share a task with their neighbours in memory. Nothing prefetches a task's first,
  // so tasks start long, and shrink as the work runs out.
  double left = total;
  const auto run_target = [&] {
    return std::clamp(left / (threads * kRunsPerThread), target, kMaxTaskCost);
  };
  AttentionTask run{.segments = {wave.begin, wave.begin}, .kv_heads = {0, args.kv_heads()}};
  const auto end_run = [&](int64_t next) {
    if (run.cost > 0) tasks.push_back(run);
    left -= run.cost;
    run.segments = {next, next};
    run.cost = 0;
  };
  for (int64_t i = wave.begin; i < wave.end; ++i) {
    const SegmentSize size(args, segments[i]);
    const double cost = size.whole_cost();
    if (size.is_split() || cost > target) {
      end_run(i + 1);
      left -= cost;
      const AttentionTask whole{.segments = {i, i + 1}, .kv_heads = {}};
      const bool has_few_rows = size.rows <= kFewRows;
      (size.is_split() ? add_chunks : add_pieces)(*this, size, whole,
                                                  has_few_rows ? few_rows_target : target);
    } else {
      run.segments.end = i + 1;
      run.cost += cost;
      if (run.cost >= run_target()) end_run(i + 1);
    }
  }
  end_run(wave.end);
  if (args.shares_keys()) {
    // Each chunk then comes from memory once, and from the cache for all other sequences. Joining
    // their rows in one product instead would change their bits with the batch.
    std::ranges::sort(tasks, {}, [](const AttentionTask& task) {
      return std::tuple(task.keys.begin, task.kv_heads.begin, -task.cost);
    });
  } else if (threads > 1) {
    std::ranges::sort(tasks, std::greater(), &AttentionTask::cost);
  }
}

}  // namespace jagged::kernels::cpu
