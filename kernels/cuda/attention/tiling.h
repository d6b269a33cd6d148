#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/interface/attention/attention.h"

// How a sequence is cut into tiles. It depends on that sequence's own lengths alone, which keeps
// its bits the same in any batch. A row is one query of one head in a KV head's group.
namespace jagged::kernels::cuda {

// In the schedule's order, in which each kernel's tiles, and the split ones, are adjacent.
enum Bin : uint8_t { kLarge, kMedium, kMediumSplit, kSmallSplit, kSmall, kBins };

inline constexpr int kSmallRows = 16;
// The most features whose sums one warp's registers hold.
inline constexpr int kLargestWarpHead = 256;

// Rows of one sequence, and the keys that they see or one chunk of those. It serves each KV head.
struct alignas(16) Tile {
  static constexpr int64_t kWhole = -1;

  int64_t sequence;
  // For a chunk: its first row among the partial results.
  int64_t partial;
  int first_row;
  int rows;
  // That of the sequence's first query.
  int first_position;
  int key_begin;
  int key_end;
  // The keys that all of its rows see.
  int unmasked_begin;
  int unmasked_end;
  // For a first chunk, and otherwise 0: how many there are, and the partial rows between them.
  int chunks;
  int chunk_stride;
};

struct Cut {
  // kBins for a sequence without queries.
  Bin bin = kBins;
  int64_t rows = 0;
  int64_t tile_rows = 1;
  int64_t first_position = 0;
  // Those that any query sees.
  Span keys = {};
  int64_t chunk_keys = 0;
  int64_t chunks = 1;

  constexpr int64_t tiles() const { return (rows + tile_rows - 1) / tile_rows * chunks; }
  constexpr int64_t partial_rows() const { return chunks > 1 ? rows * chunks : 0; }
};

struct Tiling {
  // Up to this many rows and keys, tiles of 16 waste so much less that one warp does better.
  static constexpr int64_t kShort = 80;
  // From here on, a large tile's idle rows cost less than it gains.
  static constexpr int64_t kLong = 512;
  // More rows than this make enough tiles without splitting the keys.
  static constexpr int64_t kMaxSplitRows = 256;
  static constexpr int64_t kMinChunk = 256;
  static constexpr int64_t kMaxChunks = 256;
  // Keeps the partial results to a fraction of the values.
  static constexpr int64_t kKeysPerPartialRow = 16;

  int64_t group = 1;
  Visibility visibility;
  int64_t medium_rows = 0;
  // 0 where there are no large tiles.
  int64_t large_rows = 0;

  constexpr Cut cut(int64_t queries, int64_t keys) const {
    if (queries == 0) return {};
    Cut cut{.rows = queries * group, .first_position = visibility.first_position(queries, keys)};
    cut.keys =
        visibility.keys({cut.first_position, cut.first_position + queries}).within({0, keys});
    if (cut.keys.empty()) cut.keys = {};
    cut.chunk_keys = cut.keys.size();

    const bool small = cut.rows <= kSmallRows || std::max(cut.rows, cut.keys.size()) <= kShort;
    const bool large = large_rows > 0 && cut.rows >= kLong;
    cut.bin = small ? kSmall : large ? kLarge : kMedium;
    cut.tile_rows = small ? kSmallRows : large ? large_rows : medium_rows;

    const int64_t most_keys =
        std::max(small ? kMinChunk : 2 * kMinChunk, kKeysPerPartialRow * cut.rows);
    if (cut.rows <= kMaxSplitRows && cut.keys.size() > most_keys) {
      // Equal chunks, in whole blocks of keys.
      const int64_t block = small ? 16 : 64;
      const int64_t wanted = std::min((cut.keys.size() - 1) / most_keys + 1, int64_t{kMaxChunks});
      cut.chunk_keys = ((cut.keys.size() - 1) / (wanted * block) + 1) * block;
      cut.chunks = (cut.keys.size() - 1) / cut.chunk_keys + 1;
      cut.bin = small ? kSmallSplit : kMediumSplit;
    }
    return cut;
  }

  // The last rows come first, since under a causal mask they see the most keys.
  constexpr Tile tile(const Cut& cut, int64_t index, int64_t sequence, int64_t partial) const {
    const int64_t chunk = index % cut.chunks;
    const int64_t first_row = (cut.tiles() - 1 - index) / cut.chunks * cut.tile_rows;
    const int64_t end_row = std::min(first_row + cut.tile_rows, cut.rows);
    const int64_t first_key = cut.keys.begin + chunk * cut.chunk_keys;
    const Span positions = {cut.first_position + first_row / group,
                            cut.first_position + (end_row - 1) / group + 1};
    Span keys = visibility.keys(positions).within(
        {first_key, std::min(first_key + cut.chunk_keys, cut.keys.end)});
    if (keys.empty()) keys = {};
    const Span unmasked = visibility.keys({positions.end - 1, positions.begin + 1}).within(keys);
    return {sequence,
            cut.chunks > 1 ? partial + chunk * cut.rows + first_row : Tile::kWhole,
            static_cast<int>(first_row),
            static_cast<int>(end_row - first_row),
            static_cast<int>(cut.first_position),
            static_cast<int>(keys.begin),
            static_cast<int>(keys.end),
            static_cast<int>(unmasked.begin),
            static_cast<int>(unmasked.end),
            static_cast<int>(chunk == 0 ? cut.chunks : 0),
            static_cast<int>(cut.rows)};
  }
};

}  // namespace jagged::kernels::cuda
