// Chooses the attention kernels and launches those that the schedule has tiles for.

#include "kernels/cuda/attention/family.h"
#include "kernels/cuda/attention/merge.h"
#include "kernels/cuda/attention/schedule.h"
#include "kernels/cuda/grid.h"
#include "kernels/interface/attention/attention.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {
namespace {

AttentionParameters parameters_for(const AttentionArgs& args, int size, const Gpu& gpu) {
  AttentionParameters p = {};
  p.operands[kQuery] = Operand(args.query);
  p.operands[kKey] = Operand(args.key);
  p.operands[kValue] = Operand(args.value);
  p.operands[kOutput] = Operand(args.output.values);
  p.operands[kLse] = Operand(args.output.lse);
  p.kv_in_chunks = p.operands[kKey].in_chunks && p.operands[kValue].in_chunks;
  p.is_paged = args.pages.has_value();
  p.kv_fills_tiles =
      p.kv_in_chunks && !p.is_paged && args.head_size() == size && args.value_size() == size;
  p.shares_keys = args.shares_keys();
  p.partial_size = size;
  p.dtype = args.query.rows.dtype;
  p.group = Divisor(static_cast<int>(args.group()));
  p.kv_heads = static_cast<int>(args.kv_heads());

  p.variant = variant_parameters(args, gpu);
  p.is_plain = p.variant.factor > 0 && !args.variant.changes_scores() &&
               args.variant.weighting == Weighting::softmax;
  p.plain_factor = p.is_plain ? p.variant.factor : 1;

  p.guard = CapacityGuard(gpu.faults);
  p.guard.add(args.query_lengths, {&args.query, &args.output.values, &args.output.lse});
  p.guard.add(args.key_lengths, {&args.key, &args.value});
  if (args.pages) {
    p.pages = *args.pages;
    p.guard.add(p.pages);
  }
  return p;
}

AttentionParameters for_bins(AttentionParameters p, const Schedule& schedule, Bin first, Bin last) {
  p.tiles = schedule.tiles;
  p.first_tile = schedule.bin_starts + first;
  p.end_tile = schedule.bin_starts + last + 1;
  return p;
}

void run_wave(AttentionParameters common, const KernelFamily& family, const Schedule& schedule,
              int64_t partial_row_bytes, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  const Scratch partials(resources, schedule.most_partial_rows * partial_row_bytes);
  common.partials = partials.as<float>();

  const auto launch = [&](const AttentionKernel& kernel, Bin first, Bin last) {
    const int64_t tasks = schedule.most_in(first, last) * common.kv_heads;
    if (tasks == 0) return;
    const int64_t blocks = std::min(tasks, kernel.resident_blocks(gpu));
    AttentionParameters p = for_bins(common, schedule, first, last);
    // Short sequences' tasks are so many and so alike that a counter would only slow them.
    const bool takes_turns =
        blocks == tasks || (last == kSmall && schedule.most_in_bin[kSmallSplit] == 0);
    const Scratch counter(resources, takes_turns ? 0 : sizeof(*p.tasks_taken));
    if (!takes_turns) {
      p.tasks_taken = counter.as<unsigned long long>();
      check(cudaMemsetAsync(p.tasks_taken, 0, sizeof(*p.tasks_taken), gpu.stream),
            "clear a counter");
    }
    kernel.launch(blocks, gpu, p);
  };
  launch(family.large, kLarge, kLarge);
  launch(family.medium, kMedium, kMediumSplit);
  launch(family.small, kSmallSplit, kSmall);
  if (const int64_t split = schedule.most_in(kMediumSplit, kSmallSplit); split > 0) {
    merge_chunks(for_bins(common, schedule, kMediumSplit, kSmallSplit), split, gpu);
  }
}

}  // namespace

void attention(const AttentionArgs& args, Resources& resources) {
  const int64_t count = args.query_lengths.count;
  if (count == 0 || args.heads() == 0) return;
  const Gpu& gpu = resources.gpu();
  const KernelFamily family = family_for(args, gpu);
  const Tiling tiling{args.group(), args.variant.visibility, family.medium.rows, family.large.rows};
  const AttentionParameters common = parameters_for(args, family.size, gpu);
  if (args.variant.needs_check()) check_variant(args, common.guard, gpu);

  const int64_t row_bytes =
      args.kv_heads() * common.partial_stride(family.size) * int64_t{sizeof(float)};
  const int64_t step = wave_size(args, tiling, row_bytes);
  for (int64_t first = 0; first < count; first += step) {
    const Schedule schedule =
        find_schedule(args, tiling, {first, std::min(first + step, count)}, resources);
    run_wave(common, family, schedule, row_bytes, resources);
  }
}

}  // namespace jagged::kernels::cuda
