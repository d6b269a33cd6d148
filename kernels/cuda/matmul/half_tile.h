#pragma once

#include <type_traits>

#include "kernels/cuda/matmul/tiles.h"
#include "kernels/cuda/shared_tile.h"

// A tile of a 16-bit product, on the tensor cores. A line is a row of a, or a column of b.
namespace jagged::kernels::cuda {

// Which elements of an operand are expected to be neighbours in memory. Any other strides, and any
// other dtype, work too, element by element.
enum class Adjacent { terms, lines };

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
      : next_(x.moved_by(first_line * x.row_stride)),
        lines_(static_cast<int>(std::min<int64_t>(lines - first_line, int{kLines}))),
        terms_left_(depth) {
    if (!kByLines) next_ = next_.transposed();
    in_chunks_ = is_in_chunks(next_, kByLines ? depth : lines, dtype_of<T>);
  }

  // What the operand lacks becomes zeros. The slice is ready after wait_for_copies and a barrier.
  JAGGED_DEVICE void load_next(SharedAddress to) {
    if (terms_left_ <= 0) return;
    const auto terms = static_cast<int>(std::min<int64_t>(terms_left_, int{kDepth}));
    const int rows = kByLines ? lines_ : terms;
    const int columns = kByLines ? terms : lines_;
    if (in_chunks_) {
      const ChunkOwner<Shared, kLoopThreads> owner(thread_index());
      load_chunks<kLoopThreads, false>(Shared{to}, rows, columns, [&](int row) {
        return next_.data + (owner.row + row) * next_.row_stride * int{sizeof(T)} +
               16 * owner.chunk;
      });
    } else {
      load_by_element(Shared{to}, rows, columns);
    }
    next_ = next_.moved_by(kDepth * (kByLines ? next_.column_stride : next_.row_stride));
    terms_left_ -= kDepth;
  }

  // 16 terms from `term` of each band of 16 lines from `line`, in the order of mma's left operand.
  template <int kBands>
  static JAGGED_DEVICE void read(uint32_t (&bands)[kBands][4], SharedAddress from, int line,
                                 int term) {
    const int lane = lane_index();
    JAGGED_UNROLL
    for (int band = 0; band < kBands; ++band) {
      if constexpr (kByLines) {
        const auto rows = Shared{from}.cursor(line + lane % 16, lane / 16);
        load_matrices(bands[band], rows.plus(16 * band, term / 8));
      } else {
        const auto rows = Shared{from}.cursor(lane % 8 + lane / 16 * 8, line / 8 + lane / 8 % 2);
        load_matrices_transposed(bands[band], rows.plus(term, 2 * band));
      }
    }
  }

 private:
  // Whether a row in memory, global and shared alike, is a line.
  static constexpr bool kByLines = kAdjacent == Adjacent::terms;
  using Shared =
      std::conditional_t<kByLines, SharedTile<T, kLines, kDepth>, SharedTile<T, kDepth, kLines>>;

  JAGGED_DEVICE void load_by_element(Shared tile, int rows, int columns) const {
    JAGGED_NO_UNROLL
    for (int i = thread_index(); i < kLines * kDepth; i += kLoopThreads) {
      const int row = i / Shared::kColumns;
      const int column = i % Shared::kColumns;
      const int64_t offset = row * next_.row_stride + column * next_.column_stride;
      const bool exists = row < rows && column < columns;
      const float element = exists ? load_float(next_.moved_by(offset).data, next_.dtype) : 0;
      store_shared(tile.element(row, column).address, GpuHalves::round<T>(element));
    }
  }

  Matrix next_;
  int lines_;
  int64_t terms_left_;
  bool in_chunks_;
};

// Square, with a quarter for each warp.
template <class T, int kSide, Adjacent kInA, Adjacent kInB>
class HalfTile {
  using A = Slices<T, kSide, kInA>;
  using B = Slices<T, kSide, kInB>;
  // As many as fit the 48 KiB that every card gives two blocks.
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = A::kBytes + B::kBytes;
  static constexpr int kWarpSide = kSide / 2;
  static constexpr int kBands = kWarpSide / 16;
  // A band of 16 rows, as mma's results of 8 columns.
  using Band = float[2 * kBands][4];

 public:
  static constexpr int kRows = kSide;
  static constexpr int kColumns = kSide;
  static constexpr int kSharedBytes = kStages * kStageBytes;

  template <class Finish>
  static JAGGED_DEVICE void multiply(const Product& product, const Finish& epilogue,
                                     int64_t first_row, int64_t first_column) {
    A a(product.a, first_row, product.rows, product.depth);
    B b(product.b.transposed(), first_column, product.columns, product.depth);
    const auto load = [&](int stage) {
      a.load_next(stage_of(stage));
      b.load_next(stage_of(stage) + A::kBytes);
      commit_copies();
    };
    const int64_t row = first_row + warp_row();
    const int64_t column = first_column + warp_column();
    const bool has_sums = row < product.rows && column < product.columns;

    Band sums[kBands] = {};
    sync_block();
    JAGGED_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage) load(stage);
    int stage = 0;
    for (int64_t term = 0; term < product.depth; term += A::kDepth) {
      wait_for_copies<kStages - 2>();
      sync_block();
      load(stage == 0 ? kStages - 1 : stage - 1);
      if (has_sums) accumulate(sums, stage_of(stage));
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    wait_for_copies<0>();
    sync_block();
    if (has_sums) store(sums, product, epilogue, row, column);
  }

 private:
  static JAGGED_DEVICE SharedAddress stage_of(int stage) {
    return shared_memory() + stage * kStageBytes;
  }
  static JAGGED_DEVICE int warp_row() { return warp_index() / 2 * kWarpSide; }
  static JAGGED_DEVICE int warp_column() { return warp_index() % 2 * kWarpSide; }

  static JAGGED_DEVICE void accumulate(Band (&sums)[kBands], SharedAddress stage) {
    JAGGED_UNROLL
    for (int term = 0; term < A::kDepth; term += 16) {
      uint32_t left[kBands][4];
      uint32_t right[kBands][4];
      A::read(left, stage, warp_row(), term);
      B::read(right, stage + A::kBytes, warp_column(), term);
      JAGGED_UNROLL
      for (int i = 0; i < kBands * 2 * kBands; ++i) {
        const int band = i / (2 * kBands);
        const int piece = i % (2 * kBands);
        mma<T>(sums[band][piece], left[band], right[piece / 2][piece % 2],
               right[piece / 2][piece % 2 + 2]);
      }
    }
  }

  // Each band passes through shared memory, so that a lane gets eight neighbours to store at once,
  // and the epilogue's code is not repeated for every register.
  template <class Finish>
  static JAGGED_DEVICE void store(const Band (&sums)[kBands], const Product& product,
                                  const Finish& epilogue, int64_t first_row, int64_t first_column) {
    // The padding spreads rows over the banks.
    constexpr int kPitch = kWarpSide + 8;
    constexpr int kLanesPerRow = kWarpSide / 8;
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
      for (int i = 0; i < 4 * kBands; ++i) {
        const float* pair = &sums[band][i / 2][i % 2 * 2];
        store_shared(address(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2),
                     Vector<float, 2>{{pair[0], pair[1]}});
      }
      sync_warp();
      JAGGED_NO_UNROLL
      for (int row = lane / kLanesPerRow; row < 16; row += kLanes / kLanesPerRow) {
        const int64_t out_row = first_row + 16 * band + row;
        if (out_row >= product.rows) break;
        const Vector<float, 4> halves[] = {load_shared<Vector<float, 4>>(address(row, own)),
                                           load_shared<Vector<float, 4>>(address(row, own + 4))};
        Vector<T, 8> rounded;
        JAGGED_UNROLL
        for (int i = 0; i < 8; ++i) {
          const float sum = halves[i / 4].elements[i % 4] + bias[i];
          rounded.elements[i] = GpuHalves::round<T>(epilogue.activate(sum));
        }
        store_some(rounded, columns_left,
                   reinterpret_cast<T*>(product.out.data) + out_row * product.columns +
                       first_column + own);
      }
    }
  }

  static JAGGED_DEVICE void store_some(const Vector<T, 8>& values, int64_t count, T* to) {
    if (count >= 8 && reinterpret_cast<uintptr_t>(to) % sizeof(values) == 0) {
      *reinterpret_cast<Vector<T, 8>*>(to) = values;
      return;
    }
    JAGGED_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) to[i] = values.elements[i];
    }
  }
};

}  // namespace jagged::kernels::cuda
