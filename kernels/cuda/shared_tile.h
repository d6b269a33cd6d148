#pragma once

#include "kernels/cuda/element.h"
#include "kernels/cuda/grid.h"

namespace jagged::kernels::cuda {

// [kRows, kSize] in shared memory, as panels of 128 or 64 bytes per row. A row's 16-byte chunks are
// permuted by its number, so that one chunk of eight adjacent rows meets each bank once.
template <class T, int kRowCount, int kSize>
struct SharedTile {
  using Element = T;
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kSize;
  static constexpr int kChunkElements = 16 / sizeof(T);
  static constexpr int kRowChunks = kSize / kChunkElements;
  static constexpr int kPanelChunks = kRowChunks % 8 == 0 ? 8 : 4;
  static constexpr int kPanels = kRowChunks / kPanelChunks;
  static constexpr int kPitch = 16 * kPanelChunks;
  static constexpr int kPanelBytes = kRows * kPitch;
  static constexpr int kBytes = kPanels * kPanelBytes;

  // A multiple of 1024.
  SharedAddress base;

  // An address that moves by constants, at the cost of one XOR or none.
  struct Cursor {
    SharedAddress address;

    // Neither step may share a bit with the cursor's own row or chunk below 8.
    JAGGED_DEVICE SharedAddress plus(int rows, int chunks) const {
      return (address ^ permuted(rows, chunks)) + unpermuted(rows, chunks);
    }
  };

  JAGGED_DEVICE Cursor cursor(int row, int chunk, int byte = 0) const {
    return {base + unpermuted(row, chunk) + permuted(row, chunk) + byte};
  }
  JAGGED_DEVICE Cursor element(int row, int column) const {
    return cursor(row, column / kChunkElements, column % kChunkElements * int{sizeof(T)});
  }

  // A cursor's place in any tile of this type. It passes through a shuffle, or else the compiler
  // would work it out again, from the thread's number, at every step of a loop.
  struct Place {
    SharedAddress offset;

    JAGGED_DEVICE Place(int row, int chunk)
        : offset(shuffle(SharedTile{0}.cursor(row, chunk).address, lane_index())) {}
  };
  JAGGED_DEVICE Cursor cursor(Place place) const { return {base + place.offset}; }

  // The two parts of a chunk's offset.
  static constexpr uint32_t permuted(uint32_t row, uint32_t chunk) {
    return 16 * ((chunk ^ (row / (8 / kPanelChunks))) % kPanelChunks);
  }
  static constexpr uint32_t unpermuted(uint32_t row, uint32_t chunk) {
    return chunk / kPanelChunks * kPanelBytes + row * kPitch;
  }
};

// A thread's place when kThreads cover whole rows of a tile's panel, a chunk each, pass by pass.
template <class Shared, int kThreads>
struct ChunkOwner {
  static constexpr int kRowsPerPass = kThreads / Shared::kPanelChunks;

  int row;
  int chunk;

  JAGGED_DEVICE explicit ChunkOwner(unsigned thread)
      : row(static_cast<int>(thread / Shared::kPanelChunks)),
        chunk(static_cast<int>(thread % Shared::kPanelChunks)) {}

  // Whether a row of `size` reaches this thread's chunk of a panel.
  JAGGED_DEVICE bool is_within(int panel, int size) const {
    return (panel * Shared::kPanelChunks + chunk) * Shared::kChunkElements < size;
  }
};

// Starts to copy `rows` rows of `size` elements into the tile, and zeros into the rest of it.
// next_chunk() gives this thread's first chunk in each pass. kFull drops the tests of the edges.
template <int kThreads, bool kFull, class Shared, class NextChunk>
JAGGED_DEVICE void load_chunks(Shared tile, int rows, int size, NextChunk next_chunk) {
  using Owner = ChunkOwner<Shared, kThreads>;
  static_assert(Shared::kRows % Owner::kRowsPerPass == 0);
  const Owner owner(thread_index());
  const auto cursor = tile.cursor(owner.row, owner.chunk);
  JAGGED_UNROLL
  for (int row = 0; row < Shared::kRows; row += Owner::kRowsPerPass) {
    const std::byte* source = next_chunk(row);
    JAGGED_UNROLL
    for (int panel = 0; panel < Shared::kPanels; ++panel) {
      copy_async(cursor.plus(row, panel * Shared::kPanelChunks), source + panel * Shared::kPitch,
                 kFull || (owner.row + row < rows && owner.is_within(panel, size)));
    }
  }
}

}  // namespace jagged::kernels::cuda
