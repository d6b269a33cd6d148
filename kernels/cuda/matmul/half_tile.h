#pragma once

#include <type_traits>

#include "kernels/cuda/matmul/tiles.h"
#include "kernels/cuda/shared_tile.h"

// A tile of a 16-bit product, on the tensor cores. A line is a row of a, or a column of b.
namespace jagged::kernels::cuda {

// Which elements of an operand are expected to be neighbours in memory. Any other strides, and any
// other dtype, work too, element by element.
enum class Adjacent : uint8_t { terms, lines };

// Whether the rows of `x`, of `width` elements, can be copied 16 bytes at a time.
JAGGED_HOST_DEVICE bool is_in_chunks(const Matrix& x, int64_t width, DType dtype) {
  return x.dtype == dtype && x.column_stride == 1 && (x.row_stride | width) % 8 == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % sizeof(Chunk) == 0;
}

// Some lines of an operand, which pass through shared memory a slice of kDepth terms at a time.
template <class T, int kLines, Adjacent kAdjacent>
class Slices {
 public:
  static constexpr int kDepth = 32;
  static constexpr int kBytes = kLines * kDepth * int{sizeof(T)};

  // `x` is [lines, depth].
  JAGGED_DEVICE Slices(const Matrix& x, int64_t first_line, int64_t lines, int64_t depth)
      : x_(x.moved_by(first_line * x.row_stride)),
        lines_(static_cast<int>(std::min(lines - first_line, int64_t{kLines}))) {
    if (!kByLines) x_ = x_.transposed();
    in_chunks_ = is_in_chunks(x_, kByLines ? depth : lines, dtype_of<T>);
    const ChunkOwner<Shared, kLoopThreads> owner(thread_index());
    own_chunk_ = reinterpret_cast<const T*>(x_.data) + owner.row * x_.row_stride +
                 owner.chunk * Shared::kChunkElements;
  }

  // Starts to load `terms` terms from `first`, and zeros for what the operand lacks. The slice is
  // ready after wait_for_copies and a barrier.
  JAGGED_DEVICE void load(SharedAddress to, int64_t first, int terms) const {
    const int rows = kByLines ? lines_ : terms;
    const int columns = kByLines ? terms : lines_;
    const auto chunk_in = [&](int row) {
      const int64_t offset = kByLines ? row * x_.row_stride + first : (row + first) * x_.row_stride;
      return reinterpret_cast<const std::byte*>(own_chunk_ + offset);
    };
    if (in_chunks_ && lines_ == kLines && terms == kDepth) {
      load_chunks<kLoopThreads, true>(Shared{to}, rows, columns, chunk_in);
    } else if (in_chunks_) {
      load_chunks<kLoopThreads, false>(Shared{to}, rows, columns, chunk_in);
    } else {
      load_by_element(Shared{to}, first, rows, columns);
    }
  }

  // 16 terms from `term` of each band of 16 lines from `line`. Each band is four 8 x 8 matrices:
  // mma's left operand, or else two right ones.
  template <bool kIsLeft, int kBands>
  static JAGGED_DEVICE void read(uint32_t (&bands)[kBands][4], SharedAddress from, int line,
                                 int term) {
    const int row = lane_index() % 8;
    const int matrix = lane_index() / 8;
    const int line_half = kIsLeft ? matrix % 2 : matrix / 2;
    const int term_half = kIsLeft ? matrix / 2 : matrix % 2;
    JAGGED_UNROLL
    for (int band = 0; band < kBands; ++band) {
      if constexpr (kByLines) {
        const auto rows = Shared{from}.cursor(line + 8 * line_half + row, term_half);
        load_matrices(bands[band], rows.plus(16 * band, term / 8));
      } else {
        const auto rows = Shared{from}.cursor(8 * term_half + row, line / 8 + line_half);
        load_matrices_transposed(bands[band], rows.plus(term, 2 * band));
      }
    }
  }

 private:
  // Whether a row in memory, global and shared alike, is a line.
  static constexpr bool kByLines = kAdjacent == Adjacent::terms;
  using Shared =
      std::conditional_t<kByLines, SharedTile<T, kLines, kDepth>, SharedTile<T, kDepth, kLines>>;

  JAGGED_DEVICE void load_by_element(Shared tile, int64_t first, int rows, int columns) const {
    const Matrix slice = x_.moved_by(first * (kByLines ? x_.column_stride : x_.row_stride));
    JAGGED_NO_UNROLL
    for (int i = thread_index(); i < kLines * kDepth; i += kLoopThreads) {
      const int row = i / Shared::kColumns;
      const int column = i % Shared::kColumns;
      const int64_t offset = row * x_.row_stride + column * x_.column_stride;
      const bool exists = row < rows && column < columns;
      const float element = exists ? load_float(slice.moved_by(offset).data, x_.dtype) : 0;
      store_shared(tile.element(row, column).address, GpuHalves::round<T>(element));
    }
  }

  Matrix x_;
  int lines_;
  bool in_chunks_;
  const T* own_chunk_;
};

// With a quarter for each warp.
template <class T, int kHeight, Adjacent kInA, Adjacent kInB, int kWidth = kHeight>
class HalfTile {
  using A = Slices<T, kHeight, kInA>;
  using B = Slices<T, kWidth, kInB>;
  // As many as fit the 48 KiB that every card gives two blocks.
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = A::kBytes + B::kBytes;
  static constexpr int kWarpColumns = kWidth / 2;
  static constexpr int kBands = kHeight / 2 / 16;
  static constexpr int kPieces = kWarpColumns / 8;
  // A band of 16 rows, as mma's results of 8 columns.
  using Band = float[kPieces][4];

 public:
  static constexpr int kRows = kHeight;
  static constexpr int kColumns = kWidth;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  // Of a multiprocessor, which bounds the registers.
  static constexpr int kResidentBlocks = kHeight * kWidth <= 64 * 64 ? 4 : 2;

  template <class Finish>
  static JAGGED_DEVICE void multiply(const Product& product, const Finish& epilogue,
                                     int64_t first_row, int64_t first_column) {
    Band sums[kBands] = {};
    if (sum(sums, product, first_row, first_column)) {
      store(sums, product, epilogue, first_row + warp_row(), first_column + warp_column());
    }
  }

  // For a kernel that reduces the rows instead of storing them. A thread has sums in kOwnRows rows,
  // each of which it shares with the other places of kThreadsPerRow.
  static constexpr int kOwnRows = 2 * kBands;
  static constexpr int kThreadsPerRow = 8;
  static JAGGED_DEVICE int own_row(int i) { return warp_row() + 8 * i + lane_index() / 4; }
  static JAGGED_DEVICE int thread_in_row() { return warp_index() % 2 * 4 + lane_index() % 4; }

  // Calls use(i, column, sum) for own_row(i), from left to right. Both count from the tile's
  // corner, and may lie past the product's edge.
  template <class Use>
  static JAGGED_DEVICE void for_each_sum(const Product& product, int64_t first_row,
                                         int64_t first_column, const Use& use) {
    Band sums[kBands] = {};
    if (!sum(sums, product, first_row, first_column)) return;
    JAGGED_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      JAGGED_UNROLL
      for (int j = 0; j < 2 * kPieces; ++j) {
        use(i, warp_column() + j / 2 * 8 + lane_index() % 4 * 2 + j % 2,
            sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
      }
    }
  }

 private:
  static JAGGED_DEVICE SharedAddress stage_of(int stage) {
    return shared_memory() + stage * kStageBytes;
  }
  static JAGGED_DEVICE int warp_row() { return warp_index() / 2 * (kHeight / 2); }
  static JAGGED_DEVICE int warp_column() { return warp_index() % 2 * kWarpColumns; }

  // Gives whether this warp's quarter meets the product.
  static JAGGED_DEVICE bool sum(Band (&sums)[kBands], const Product& product, int64_t first_row,
                                int64_t first_column) {
    const A a(product.a, first_row, product.rows, product.depth);
    const B b(product.b.transposed(), first_column, product.columns, product.depth);
    const auto load = [&](int stage, int64_t term) {
      if (term < product.depth) {
        const auto terms = static_cast<int>(std::min(product.depth - term, int64_t{A::kDepth}));
        a.load(stage_of(stage), term, terms);
        b.load(stage_of(stage) + A::kBytes, term, terms);
      }
      commit_copies();
    };
    const bool has_sums =
        first_row + warp_row() < product.rows && first_column + warp_column() < product.columns;

    sync_block();
    JAGGED_NO_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage) load(stage, stage * int64_t{A::kDepth});
    int stage = 0;
    for (int64_t term = 0; term < product.depth; term += A::kDepth) {
      wait_for_copies<kStages - 2>();
      sync_block();
      load(stage == 0 ? kStages - 1 : stage - 1, term + int64_t{kStages - 1} * A::kDepth);
      if (has_sums) accumulate(sums, stage_of(stage));
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    wait_for_copies<0>();
    sync_block();
    return has_sums;
  }

  static JAGGED_DEVICE void accumulate(Band (&sums)[kBands], SharedAddress stage) {
    JAGGED_UNROLL
    for (int term = 0; term < A::kDepth; term += 16) {
      uint32_t left[kBands][4];
      uint32_t right[kPieces / 2][4];
      A::template read<true>(left, stage, warp_row(), term);
      B::template read<false>(right, stage + A::kBytes, warp_column(), term);
      JAGGED_UNROLL
      for (int i = 0; i < kBands * kPieces; ++i) {
        const int band = i / kPieces;
        const int piece = i % kPieces;
        const uint32_t* pair = &right[piece / 2][piece % 2 * 2];
        mma<T>(sums[band][piece], left[band], pair[0], pair[1]);
      }
    }
  }

  // Each band passes through shared memory, so that a lane gets eight neighbours to store at once,
  // and the epilogue's code is not repeated for every register.
  template <class Finish>
  static JAGGED_DEVICE void store(const Band (&sums)[kBands], const Product& product,
                                  const Finish& epilogue, int64_t first_row, int64_t first_column) {
    // The padding spreads rows over the banks.
    constexpr int kPitch = kWarpColumns + 8;
    constexpr int kLanesPerRow = kWarpColumns / 8;
    const auto address = [](int row, int column) {
      return shared_memory() + ((16 * warp_index() + row) * kPitch + column) * int{sizeof(float)};
    };
    const int lane = lane_index();
    const int own = lane % kLanesPerRow * 8;
    const int64_t columns_left = product.columns - first_column - own;
    float bias[8];
    JAGGED_UNROLL
    for (int i = 0; i < 8; ++i) {
      bias[i] = i < columns_left ? epilogue.bias_of(first_column + own + i) : 0;
    }
    JAGGED_UNROLL
    for (int band = 0; band < kBands; ++band) {
      sync_warp();
      JAGGED_UNROLL
      for (int i = 0; i < 2 * kPieces; ++i) {
        const float* pair = &sums[band][i / 2][i % 2 * 2];
        store_shared(address(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2),
                     Vector<float, 2>{{pair[0], pair[1]}});
      }
      sync_warp();
      JAGGED_NO_UNROLL
      for (int row = lane / kLanesPerRow; row < 16; row += kLanes / kLanesPerRow) {
        const int64_t out_row = first_row + int64_t{16} * band + row;
        if (out_row >= product.rows) break;
        const Vector<float, 4> halves[] = {load_shared<Vector<float, 4>>(address(row, own)),
                                           load_shared<Vector<float, 4>>(address(row, own + 4))};
        float results[8];
        JAGGED_UNROLL
        for (int i = 0; i < 8; ++i) {
          results[i] = epilogue.activate(halves[i / 4].elements[i % 4] + bias[i]);
        }
        const Matrix& out = product.out;
        store_some(rounded_to<T>(results), columns_left,
                   reinterpret_cast<T*>(out.data) + out_row * out.row_stride +
                       (first_column + own) * out.column_stride,
                   out.column_stride);
      }
    }
  }

  static JAGGED_DEVICE void store_some(const Vector<T, 8>& values, int64_t count, T* to,
                                       int64_t stride) {
    if (stride == 1 && count >= 8 && reinterpret_cast<uintptr_t>(to) % sizeof(values) == 0) {
      *reinterpret_cast<Vector<T, 8>*>(to) = values;
      return;
    }
    JAGGED_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) to[i * stride] = values.elements[i];
    }
  }
};

}  // namespace jagged::kernels::cuda
