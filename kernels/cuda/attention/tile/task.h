#pragma once

#include <cstddef>
#include <cstring>

#include "kernels/cuda/attention/parameters.h"
#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"

namespace jagged::kernels::cuda {

// One tile of the schedule for one KV head. It lies in shared memory, so that it takes up registers
// only where it is used.
class Task {
 public:
  static constexpr int kBytes = 128;

  JAGGED_DEVICE explicit Task(SharedAddress address) : address_(address) {}

  // Tasks lie in aligned pairs, and a block works on one while it fetches the other.
  JAGGED_DEVICE Task other() const { return Task(address_ ^ kBytes); }

  JAGGED_DEVICE bool exists() const { return kv_head() >= 0; }
  JAGGED_DEVICE int kv_head() const { return load_shared<int>(address_ + kHeadOffset); }

  JAGGED_DEVICE Tile tile() const {
    Chunk chunks[kTileChunks];
    JAGGED_UNROLL
    for (int i = 0; i < kTileChunks; ++i) chunks[i] = load_shared<Chunk>(address_ + 16 * i);
    Tile tile;
    memcpy(&tile, chunks, sizeof(tile));
    return tile;
  }

  JAGGED_DEVICE int key_end() const { return load_shared<int>(address_ + offsetof(Tile, key_end)); }

  // The page that holds a key, or kNoPage if the table has none for it.
  static constexpr int kNoPage = -1;
  JAGGED_DEVICE int page_of(const PageTable& table, int key) const {
    const int entry = key >> table.shift;
    if (entry >= load_shared<int>(address_ + kEntriesOffset)) return kNoPage;
    const int64_t page = IntegerList{load_shared<const void*>(address_ + kPagesOffset),
                                     table.entries.dtype, table.entries.stride}[entry];
    return table.is_page(page) ? static_cast<int>(page) : kNoPage;
  }

  // The operand at this head: at the tile's first key, the sequence's first query, or the start of
  // a pool.
  JAGGED_DEVICE std::byte* data(Role role) const {
    return load_shared<std::byte*>(address_ + kDataOffset + 8 * role);
  }
  JAGGED_DEVICE Rows rows(const AttentionParameters& p, Role role) const {
    return {p.operands[role], p.group, data(role), tile().first_row};
  }

  JAGGED_DEVICE QueryRows query_rows(const AttentionParameters& p) const {
    const Tile own = tile();
    return {.group = p.group,
            .sequence = own.sequence,
            .kv_head = kv_head(),
            .first_position = own.first_position,
            .row_end = own.first_row + own.rows,
            .key_end = own.key_end};
  }

  // Makes this task number `index`, or none if that is past the end. One warp calls it, and its
  // lanes take an operand each.
  JAGGED_DEVICE void assign(const AttentionParameters& p, int64_t index) const {
    const int lane = lane_index();
    const int64_t tile_index = *p.first_tile + index / p.kv_heads;
    const int kv_head = tile_index < *p.end_tile ? static_cast<int>(index % p.kv_heads) : -1;
    if (lane == 0) store_shared(address_ + kHeadOffset, kv_head);
    if (kv_head < 0 || lane >= kRoles) return;

    const Tile& tile = p.tiles[tile_index];
    const Chunk part = reinterpret_cast<const Chunk*>(&tile)[lane % kTileChunks];
    const Operand& operand = p.operands[lane];
    const bool has_keys = lane == kKey || lane == kValue;
    const int64_t sequence = has_keys && p.shares_keys ? 0 : tile.sequence;
    if (operand.starts != nullptr) {
      store_shared(address_ + kDataOffset + 8 * lane,
                   operand.at(sequence, has_keys ? tile.key_begin : 0,
                              has_keys ? kv_head : int64_t{kv_head} * p.group.value));
    } else if (has_keys) {
      store_shared(address_ + kDataOffset + 8 * lane, operand.data + kv_head * operand.head_stride);
      if (lane == kKey) assign_pages(p.pages, sequence);
    }
    if (lane < kTileChunks) store_shared(address_ + 16 * lane, part);
  }

 private:
  static constexpr int kTileChunks = sizeof(Tile) / 16;
  static constexpr int kDataOffset = sizeof(Tile);
  static constexpr int kHeadOffset = kDataOffset + 8 * kRoles;
  // The sequence's row of the page table: its length, and its address.
  static constexpr int kEntriesOffset = kHeadOffset + 4;
  static constexpr int kPagesOffset = kEntriesOffset + 4;
  static_assert(kTileChunks <= kRoles && kPagesOffset + 8 <= kBytes);

  JAGGED_DEVICE void assign_pages(const PageTable& table, int64_t sequence) const {
    store_shared(address_ + kEntriesOffset,
                 static_cast<int>(std::min(table.count(sequence), int64_t{kMaxGpuRows})));
    store_shared(address_ + kPagesOffset, table.row(sequence).data);
  }

  SharedAddress address_;
};

}  // namespace jagged::kernels::cuda
