#pragma once

#include "kernels/cuda/attention/tile/fragments.h"
#include "kernels/cuda/attention/tile/seen_blocks.h"

// From global to shared memory, by all kThreads of a block. Rows and columns that the operand lacks
// become zeros and are never read. The tile is ready after wait_for_copies and a barrier.
namespace jagged::kernels::cuda {

// For operands that are not in chunks. A row whose address is null is lacking.
template <int kThreads, class Shared, class RowAddress>
JAGGED_DEVICE void load_elements(Shared tile, const Operand& operand, int rows,
                                 const RowAddress& row_address) {
  using T = typename Shared::Element;
  JAGGED_NO_UNROLL
  for (int i = thread_index(); i < Shared::kRows * Shared::kColumns; i += kThreads) {
    const int row = i / Shared::kColumns;
    const int column = i % Shared::kColumns;
    T element = {};
    if (row < rows && column < operand.size) {
      if (const std::byte* source = row_address(row)) {
        element = *reinterpret_cast<const T*>(source + column * operand.feature_stride);
      }
    }
    store_shared(tile.element(row, column).address, element);
  }
}

template <int kThreads, class Shared>
JAGGED_DEVICE void load_rows(Shared tile, const Rows& rows, int count) {
  if (!rows.operand.in_chunks) {
    return load_elements<kThreads>(tile, rows.operand, count,
                                   [&](int row) { return rows.at(row); });
  }
  const ChunkOwner<Shared, kThreads> owner(thread_index());
  load_chunks<kThreads, false>(tile, count, rows.operand.size, [&](int row) {
    return rows.at(owner.row + row) + 16 * owner.chunk;
  });
}

template <class Shape>
JAGGED_DEVICE void load_queries(const AttentionParameters& p, Task task) {
  load_rows<Shape::kThreads>(SharedLayout<Shape>::queries(), task.rows(p, kQuery),
                             task.tile().rows);
}

JAGGED_DEVICE const std::byte* slot_address(const AttentionParameters& p, Task task, Role role,
                                            int page, int key) {
  const Operand& pool = p.operands[role];
  return task.data(role) + page * pool.page_stride + p.pages.slot_of(key) * pool.token_stride;
}

// A block of keys and values from their pools. `left` is the number of tokens from there on.
template <class Shape>
JAGGED_DEVICE void load_pages(const AttentionParameters& p, Task task, int stage, int left) {
  using Shared = typename Shape::Keys;
  using Owner = ChunkOwner<Shared, Shape::kThreads>;
  const int first = task.key_end() - left;
  const auto tile = [&](Role role) {
    return role == kKey ? SharedLayout<Shape>::keys(stage) : SharedLayout<Shape>::values(stage);
  };
  if (!p.kv_in_chunks) {
    JAGGED_NO_UNROLL
    for (int index = kKey; index <= kValue; ++index) {
      const auto role = static_cast<Role>(index);
      load_elements<Shape::kThreads>(tile(role), p.operands[role], left, [&](int row) {
        const int page = task.page_of(p.pages, first + row);
        return page == Task::kNoPage ? nullptr : slot_address(p, task, role, page, first + row);
      });
    }
    return;
  }

  // A lane looks up one of the warp's rows, so that all passes wait for the table only once.
  constexpr int kWarpRows = kLanes / Shared::kPanelChunks;
  static_assert(Shape::kKeys / Shape::kWarps <= kLanes);
  const int looked_up = lane_index() / kWarpRows * Owner::kRowsPerPass + warp_index() * kWarpRows +
                        lane_index() % kWarpRows;
  const int found = looked_up < left && looked_up < Shape::kKeys
                        ? task.page_of(p.pages, first + looked_up)
                        : Task::kNoPage;
  const Owner owner(thread_index());
  JAGGED_NO_UNROLL
  for (int pass = 0; pass < Shape::kKeys / Owner::kRowsPerPass; ++pass) {
    const int page = shuffle(found, pass * kWarpRows + owner.row % kWarpRows);
    const int row = pass * Owner::kRowsPerPass + owner.row;
    JAGGED_UNROLL
    for (int index = kKey; index <= kValue; ++index) {
      const auto role = static_cast<Role>(index);
      const std::byte* source =
          slot_address(p, task, role, std::max(page, 0), first + row) + 16 * owner.chunk;
      const auto cursor = tile(role).cursor(row, owner.chunk);
      JAGGED_UNROLL
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        copy_async(cursor.plus(0, panel * Shared::kPanelChunks), source + panel * Shared::kPitch,
                   page != Task::kNoPage && owner.is_within(panel, p.operands[role].size));
      }
    }
  }
}

// A task's keys and values, block by block.
template <class Shape>
class KeyValueReader {
 public:
  JAGGED_DEVICE KeyValueReader(const AttentionParameters& p, Task task)
      : p_(p), task_(task), key_(first_of(kKey)), value_(first_of(kValue)) {}

  // Moves on from the next block, which starts at `key`, to the first that any row sees.
  JAGGED_DEVICE int seek(int key) {
    const typename Shape::Variant variant(p_.variant);
    if (!variant.has_ranges()) return key;
    const int found = blocks_.seek(key, task_.key_end(), [&](int first) {
      return survey_keys<Shape::kKeys>(variant, task_.query_rows(p_), task_.tile().first_row,
                                       first);
    });
    key_ += (found - key) * p_.operands[kKey].token_stride;
    value_ += (found - key) * p_.operands[kValue].token_stride;
    return found;
  }
  // Whether the ranges hide nothing in the block that seek found last.
  JAGGED_DEVICE bool is_whole(int key) const {
    return !Shape::Variant::kIsGeneral || blocks_.is_whole(key);
  }

  // Commits the next block's copies. `left` is the number of tokens from there on, if any.
  JAGGED_DEVICE void load_next(int stage, int left) {
    const Shared keys = SharedLayout<Shape>::keys(stage);
    const Shared values = SharedLayout<Shape>::values(stage);
    if (left >= Shape::kKeys && p_.kv_fills_tiles) {
      load_in_chunks<true>(keys, kKey, key_, left);
      load_in_chunks<true>(values, kValue, value_, left);
    } else if (left > 0 && p_.is_paged) {
      load_pages<Shape>(p_, task_, stage, left);
    } else if (left > 0 && p_.kv_in_chunks) {
      load_in_chunks<false>(keys, kKey, key_, left);
      load_in_chunks<false>(values, kValue, value_, left);
    } else if (left > 0) {
      load_by_element(keys, kKey, key_, left);
      load_by_element(values, kValue, value_, left);
    }
    commit_copies();
  }

 private:
  using Shared = typename Shape::Keys;
  using Owner = ChunkOwner<Shared, Shape::kThreads>;

  JAGGED_DEVICE const std::byte* first_of(Role role) const {
    const Owner owner(p_.kv_in_chunks ? thread_index() : 0);
    return task_.data(role) + owner.row * p_.operands[role].token_stride + 16 * owner.chunk;
  }

  template <bool kFull>
  JAGGED_DEVICE void load_in_chunks(Shared tile, Role role, const std::byte*& next,
                                    int left) const {
    load_chunks<Shape::kThreads, kFull>(tile, left, p_.operands[role].size, [&](int /*row*/) {
      const std::byte* chunk = next;
      next += Owner::kRowsPerPass * p_.operands[role].token_stride;
      return chunk;
    });
  }

  JAGGED_DEVICE void load_by_element(Shared tile, Role role, const std::byte*& next,
                                     int left) const {
    const Operand& operand = p_.operands[role];
    load_elements<Shape::kThreads>(tile, operand, left,
                                   [&](int row) { return next + row * operand.token_stride; });
    next += Shape::kKeys * operand.token_stride;
  }

  const AttentionParameters& p_;
  Task task_;
  const std::byte* key_;
  const std::byte* value_;
  SeenBlocks<Shape::kKeys> blocks_;
};

}  // namespace jagged::kernels::cuda
