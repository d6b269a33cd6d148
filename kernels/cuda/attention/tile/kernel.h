#pragma once

#include "kernels/cuda/attention/family.h"
#include "kernels/cuda/attention/tile/loads.h"
#include "kernels/cuda/attention/tile/stores.h"

// Flash attention on a persistent grid.
namespace jagged::kernels::cuda {

// The number of the task after `previous`, for the block's first warp. Without a counter, a block
// of more than a small tile has just one task, and so need not remember it.
template <class Shape>
JAGGED_DEVICE int64_t take_task(const AttentionParameters& p, int64_t previous) {
  if (p.tasks_taken == nullptr)
    return (Shape::kRows == kSmallRows ? previous : block_index()) + block_count();
  const auto taken = lane_index() == 0 ? atomic_increment(p.tasks_taken) : 0;
  return block_count() + static_cast<int64_t>(shuffle(taken, 0));
}

// `Mainloop` is the loop over a tile's keys: SteppedMainloop or HopperMainloop.
template <class Shape, class Mainloop>
JAGGED_KERNEL(Shape::kThreads, Shape::kBlocks)
void attention_kernel(JAGGED_PARAMETER AttentionParameters p) {
  if (!p.guard.passes() || !typename Shape::Variant(p.variant).passes()) return;
  const bool fetches_tasks = Mainloop::is_first_warp();
  int64_t index = block_index();
  Task task = SharedLayout<Shape>::first_task();
  if (fetches_tasks) task.assign(p, index);

  for (;; task = task.other()) {
    // Shows the task, and that the last one has finished with the shared memory.
    sync_block();

    if (!task.exists()) return;

    Tile tile = task.tile();
    KeyValueReader<Shape> reader(p, task);
    tile.key_begin = reader.seek(tile.key_begin);
    const bool has_keys = tile.key_begin < tile.key_end;
    if (has_keys) {
      load_queries<Shape>(p, task);
      reader.load_next(0, tile.key_end - tile.key_begin);
    }
    // The chain of loads that leads to the next task hides behind this one's first.
    if (fetches_tasks) {
      index = take_task<Shape>(p, index);
      task.other().assign(p, index);
    }

    OnlineSoftmax<Shape> softmax(p, task);
    Outputs<Shape> outputs;
    if (has_keys) Mainloop::run(tile, reader, softmax, outputs);
    store_results<Shape>(p, task, softmax, outputs);
  }
}

template <class Shape, class Mainloop>
AttentionKernel describe_kernel() {
  return {attention_kernel<Shape, Mainloop>, Shape::kRows, Shape::kThreads,
          SharedLayout<Shape>::kBytes};
}

}  // namespace jagged::kernels::cuda
