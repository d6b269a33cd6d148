#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/attention/schedule.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/scan.h"

namespace jagged::kernels::cuda {
namespace {

// A sort key is the bin, and then a cost that falls as the keys grow.
constexpr int kCostBits = 13;
constexpr int kSortBits = 16;

struct Totals {
  int64_t tiles;
  int64_t partial_rows;

  constexpr Totals followed_by(const Totals& next) const {
    return {tiles + next.tiles, partial_rows + next.partial_rows};
  }
};

struct Planning {
  Tiling tiling;
  Lengths queries;
  Lengths keys;
  Span wave;

  uint32_t* sort_keys;
  int64_t* sequences;
  uint32_t* sorted_keys;
  int64_t* order;
  // In that order.
  Totals* totals;

  Tile* tiles;
  int64_t* bin_starts;

  // Lengths past their bounds get no tiles, which would not fit. The attention kernel reports them,
  // or the check of its page table.
  JAGGED_DEVICE Cut cut(int64_t sequence) const {
    if (queries.total() > queries.token_bound || keys.total() > keys.token_bound) return {};
    const int64_t key_count = keys.lengths[keys.count == 1 ? 0 : sequence];
    if (key_count > keys.length_bound) return {};
    return tiling.cut(queries.lengths[sequence], key_count);
  }
  JAGGED_DEVICE Totals before(int64_t rank) const {
    return rank == 0 ? Totals{} : totals[rank - 1];
  }
};

JAGGED_KERNEL(kLoopThreads, 1) void rank_kernel(JAGGED_PARAMETER Planning plan) {
  for (int64_t i = loop_thread(); i < plan.wave.size(); i += loop_threads()) {
    const Cut cut = plan.cut(plan.wave.begin + i);
    const int64_t cheapness =
        std::max<int64_t>((1 << kCostBits) - 1 - ceil_div(cut.keys.size(), 16), 0);
    plan.sort_keys[i] = static_cast<uint32_t>(int64_t{cut.bin} << kCostBits | cheapness);
    plan.sequences[i] = plan.wave.begin + i;
  }
}

JAGGED_KERNEL(kLoopThreads, 1) void count_kernel(JAGGED_PARAMETER Planning plan) {
  for (int64_t rank = loop_thread(); rank < plan.wave.size(); rank += loop_threads()) {
    const Cut cut = plan.cut(plan.order[rank]);
    plan.totals[rank] = {cut.tiles(), cut.partial_rows()};
  }
}

JAGGED_KERNEL(kLoopThreads, 1) void list_kernel(JAGGED_PARAMETER Planning plan) {
  const int64_t count = plan.wave.size();
  if (const int64_t bin = loop_thread(); bin <= kBins) {
    const int64_t first = find_first(
        0, count, [&](int64_t rank) { return plan.sorted_keys[rank] >> kCostBits >= bin; });
    plan.bin_starts[bin] = plan.before(first).tiles;
  }
  for (int64_t i = loop_thread(); i < plan.before(count).tiles; i += loop_threads()) {
    const int64_t rank = find_first(0, count, [&](int64_t r) { return plan.totals[r].tiles > i; });
    const int64_t sequence = plan.order[rank];
    const Totals before = plan.before(rank);
    plan.tiles[i] =
        plan.tiling.tile(plan.cut(sequence), i - before.tiles, sequence, before.partial_rows);
  }
}

Schedule count_exactly(std::span<const int64_t> queries, std::span<const int64_t> keys,
                       const Tiling& tiling, Span wave) {
  Schedule schedule;
  for (int64_t i = wave.begin; i < wave.end; ++i) {
    const Cut cut = tiling.cut(queries[i], keys[keys.size() == 1 ? 0 : i]);
    if (cut.bin == kBins) continue;
    schedule.most_in_bin[cut.bin] += cut.tiles();
    schedule.most_tiles += cut.tiles();
    schedule.most_partial_rows += cut.partial_rows();
  }
  return schedule;
}

// A bin whose bound is 0 costs no launch, which is what a length_bound gains.
Schedule count_at_most(const Lengths& queries, const Lengths& keys, const Tiling& tiling,
                       int64_t count) {
  const int64_t longest = queries.length_bound * tiling.group;
  const int64_t rows = std::min(queries.token_bound * tiling.group, longest * count);
  const auto whole_tiles = [&](int64_t tile_rows) { return rows / tile_rows + count; };
  Schedule schedule;
  schedule.most_in_bin[kSmall] = whole_tiles(kSmallRows);
  if (longest > kSmallRows && std::max(longest, keys.length_bound) > Tiling::kShort) {
    schedule.most_in_bin[kMedium] = whole_tiles(tiling.medium_rows);
  }
  if (longest >= Tiling::kLong && tiling.large_rows > 0) {
    schedule.most_in_bin[kLarge] = whole_tiles(tiling.large_rows);
  }
  schedule.most_tiles = whole_tiles(kSmallRows);

  // Self-attention has as many rows as keys, and never splits.
  if (keys.length_bound > Tiling::kMinChunk && keys.lengths != queries.lengths) {
    // Shared keys count for each sequence.
    const int64_t all_keys =
        keys.count == queries.count ? keys.token_bound : keys.length_bound * count;
    // A sequence has under twice as many chunks as its keys would fill.
    const int64_t split_tiles = 2 * all_keys / Tiling::kMinChunk;
    schedule.most_in_bin[kSmallSplit] = split_tiles;
    if (longest > kSmallRows) schedule.most_in_bin[kMediumSplit] = split_tiles;
    schedule.most_tiles += split_tiles;
    const int64_t chunks =
        std::min(ceil_div(keys.length_bound, Tiling::kMinChunk), Tiling::kMaxChunks);
    schedule.most_partial_rows = std::min(2 * all_keys / Tiling::kKeysPerPartialRow, rows * chunks);
  }
  return schedule;
}

Schedule make_schedule(const Lengths& queries, const Lengths& keys, const Tiling& tiling, Span wave,
                       const PlanCache::Allocate& allocate, Resources& resources) {
  Schedule schedule = queries.on_host && keys.on_host
                          ? count_exactly(*queries.on_host, *keys.on_host, tiling, wave)
                          : count_at_most(queries, keys, tiling, wave.size());
  const int64_t tile_bytes = schedule.most_tiles * int64_t{sizeof(Tile)};
  std::byte* memory = allocate(tile_bytes + (kBins + 1) * int64_t{sizeof(int64_t)});

  const int64_t count = wave.size();
  const Scratch sort_keys(resources, 2 * count * int64_t{sizeof(uint32_t)});
  const Scratch sequences(resources, 2 * count * int64_t{sizeof(int64_t)});
  const Scratch totals(resources, count * int64_t{sizeof(Totals)});
  const Planning plan{.tiling = tiling,
                      .queries = queries,
                      .keys = keys,
                      .wave = wave,
                      .sort_keys = sort_keys.as<uint32_t>(),
                      .sequences = sequences.as<int64_t>(),
                      .sorted_keys = sort_keys.as<uint32_t>() + count,
                      .order = sequences.as<int64_t>() + count,
                      .totals = totals.as<Totals>(),
                      .tiles = reinterpret_cast<Tile*>(memory),
                      .bin_starts = reinterpret_cast<int64_t*>(memory + tile_bytes)};

  const Gpu& gpu = resources.gpu();
  launch_loop(rank_kernel, count, gpu, plan);
  run_cub(resources, "sort the sequences", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, plan.sort_keys, plan.sorted_keys,
                                           plan.sequences, plan.order, count, 0, kSortBits,
                                           gpu.stream);
  });
  launch_loop(count_kernel, count, gpu, plan);
  scan_in_place(plan.totals, count, resources);
  launch_loop(list_kernel, schedule.most_tiles, gpu, plan);

  schedule.tiles = plan.tiles;
  schedule.bin_starts = plan.bin_starts;
  return schedule;
}

}  // namespace

int64_t wave_size(const AttentionArgs& args, const Tiling& tiling, int64_t partial_row_bytes) {
  constexpr int64_t kPartialBytesPerWave = int64_t{256} << 20;
  if (!args.shares_keys()) return args.query_lengths.count;
  const int64_t rows =
      count_at_most(args.query_lengths, args.key_lengths, tiling, 1).most_partial_rows;
  if (rows == 0) return args.query_lengths.count;
  return std::max<int64_t>(kPartialBytesPerWave / partial_row_bytes / rows, 1);
}

Schedule find_schedule(const AttentionArgs& args, const Tiling& tiling, Span wave,
                       Resources& resources) {
  const Visibility& visibility = tiling.visibility;
  const PlanCache::Key key = {tiling.group,
                              visibility.left,
                              visibility.right,
                              static_cast<int64_t>(visibility.alignment),
                              tiling.medium_rows,
                              tiling.large_rows,
                              args.query_lengths.token_bound,
                              args.key_lengths.token_bound,
                              args.key_lengths.length_bound,
                              wave.begin,
                              wave.end};
  return std::any_cast<Schedule>(
      args.plans->find_or_make(key, [&](const PlanCache::Allocate& allocate) {
        return make_schedule(args.query_lengths, args.key_lengths, tiling, wave, allocate,
                             resources);
      }));
}

}  // namespace jagged::kernels::cuda
