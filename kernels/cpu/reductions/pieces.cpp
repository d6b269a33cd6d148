#include "kernels/cpu/reductions/pieces.h"

#include "kernels/interface/arithmetic.h"

namespace jagged::kernels::cpu {
namespace {

// The last segment that starts at or before `position`; x.count past the end.
int64_t segment_at(const Segments& x, int64_t position) {
  int64_t low = 0;
  for (int64_t high = position == 0 ? 0 : x.count; low < high;) {
    const int64_t middle = high - (high - low) / 2;
    if (x.rows_before(middle) + middle <= position) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace

Pieces::Pieces(const Segments& x, int64_t chunk_rows, Span positions, int64_t strip)
    : x_(x),
      chunk_rows_(chunk_rows),
      end_position_(positions.end),
      end_row_(positions.end - segment_at(x, positions.end)) {
  segment = segment_at(x, positions.begin);
  rows_before = x.rows_before(segment);
  length = x.length_of(segment);
  first_column = strip * kMaxColumns;
  columns = std::min(x.width - first_column, kMaxColumns);
  // Just before the first piece. An empty segment is reached from the one in front of it.
  chunk = ceil_div(positions.begin - rows_before - segment, chunk_rows) - 1;
  first_row = chunk * chunk_rows;
  if (chunk < 0) {
    --segment;
    length = first_row = 0;
  }
}

PiecePlan::PiecePlan(const Segments& x, Chunking chunking, Resources& resources)
    : x_(x),
      chunking_(chunking),
      resources_(resources),
      strips_(ceil_div(x.width, kMaxColumns)),
      positions_(x.rows_before(x.count) + x.count),
      positions_per_task_(positions_),
      tasks_(strips_),
      workers_(1) {
  // Less than this is done sooner than another thread wakes.
  constexpr int64_t kMinPieceElements = 32 << 10;
  constexpr int64_t kTasksPerThread = 8;
  // An operation can be interrupted only between its tasks.
  constexpr int64_t kMaxPieceElements = 4 << 20;
  const int threads = resources.threads();
  const int64_t least = threads == 1 ? kMaxPieceElements : kMinPieceElements;
  if (positions_ < 2 * least / x.width) return;
  const int64_t columns = std::min(x.width, kMaxColumns);
  positions_per_task_ = std::clamp(positions_ / (threads * kTasksPerThread), least / columns,
                                   kMaxPieceElements / columns);
  tasks_ = strips_ * ceil_div(positions_, positions_per_task_);
  workers_ = static_cast<int>(std::min<int64_t>(threads, tasks_));
}

void PiecePlan::run_tasks(const Task& task) const {
  const auto run_one = [&](int64_t index, int worker) {
    const int64_t first = index / strips_ * positions_per_task_;
    const Span positions{first, std::min(first + positions_per_task_, positions_)};
    task(Pieces(x_, chunking_.rows, positions, index % strips_), worker);
  };
  if (tasks_ > strips_ || workers_ > 1) return resources_.parallel_for(tasks_, std::cref(run_one));
  for (int64_t index = 0; index < tasks_; ++index) run_one(index, 0);
}

}  // namespace jagged::kernels::cpu
