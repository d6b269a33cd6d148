#pragma once

#include "kernels/cuda/element.h"
#include "kernels/cuda/matmul/tiles.h"

namespace jagged::kernels::cuda {

// A tile of a float32 product, by fused multiply-adds: tensor cores would round it to 11 bits.
class FloatTile {
  static constexpr int kStepDepth = 16;
  // Each thread has a square of sums with this side.
  static constexpr int kSide = 4;
  using Four = Vector<float, kSide>;

  // kStepDepth terms by kWidth lines of an operand: columns of b, or rows of a. It goes from global
  // memory to registers, and from there to shared memory.
  template <int kWidth>
  class Step {
   public:
    // The padding spreads a line's terms over the banks.
    static constexpr int kPitch = kWidth + kSide;
    static constexpr int kBytes = kStepDepth * kPitch * int{sizeof(float)};

    // `x` is [depth, lines].
    JAGGED_DEVICE Step(const Matrix& x, int64_t depth, int64_t first_line, int64_t lines,
                       SharedAddress shared)
        : x_(x.moved_by(first_line * x.column_stride)),
          depth_(depth),
          lines_(static_cast<int>(lines - first_line < kWidth ? lines - first_line : kWidth)),
          shared_(shared) {}

    JAGGED_DEVICE void fetch(int64_t first_term) {
      JAGGED_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const int64_t term = first_term + term_of(i);
        const int64_t offset = term * x_.row_stride + line_of(i) * x_.column_stride;
        const bool exists = term < depth_ && line_of(i) < lines_;
        fetched_[i] = exists ? load_float(x_.moved_by(offset).data, x_.dtype) : 0;
      }
    }

    JAGGED_DEVICE void publish() const {
      JAGGED_UNROLL
      for (int i = 0; i < kEach; ++i) {
        store_shared(address(term_of(i), line_of(i)), fetched_[i]);
      }
    }

    JAGGED_DEVICE Four read(int term, int line) const {
      return load_shared<Four>(address(term, line));
    }

   private:
    static constexpr int kEach = kStepDepth * kWidth / kLoopThreads;

    // Neighbouring threads fetch neighbours in memory, whichever way the operand lies.
    JAGGED_DEVICE int term_of(int i) const {
      const int element = i * kLoopThreads + thread_index();
      return x_.row_stride == 1 ? element % kStepDepth : element / kWidth;
    }
    JAGGED_DEVICE int line_of(int i) const {
      const int element = i * kLoopThreads + thread_index();
      return x_.row_stride == 1 ? element / kStepDepth : element % kWidth;
    }
    JAGGED_DEVICE SharedAddress address(int term, int line) const {
      return shared_ + (term * kPitch + line) * static_cast<int>(sizeof(float));
    }

    Matrix x_;
    int64_t depth_;
    int lines_;
    SharedAddress shared_;
    float fetched_[kEach];
  };

 public:
  static constexpr int kRows = 32;
  static constexpr int kColumns = 64;
  static constexpr int kSharedBytes = Step<kRows>::kBytes + Step<kColumns>::kBytes;
  static constexpr int kResidentBlocks = 2;
  static_assert(kRows * kColumns == kLoopThreads * kSide * kSide);

  static JAGGED_DEVICE void multiply(const Product& product, NoEpilogue /*none*/, int64_t first_row,
                                     int64_t first_column) {
    for_each_sum(product, first_row, first_column, [&](int i, int column, float sum) {
      const int64_t m = first_row + own_row(i);
      const int64_t n = first_column + column;
      if (m >= product.rows || n >= product.columns) return;
      const Matrix& out = product.out;
      reinterpret_cast<float*>(out.data)[m * out.row_stride + n * out.column_stride] = sum;
    });
  }

  // The rest is as in HalfTile.
  static constexpr int kOwnRows = kSide;
  static constexpr int kThreadsPerRow = kColumns / kSide;
  static JAGGED_DEVICE int own_row(int i) { return thread_index() / kThreadsPerRow * kSide + i; }
  static JAGGED_DEVICE int thread_in_row() { return thread_index() % kThreadsPerRow; }

  template <class Use>
  static JAGGED_DEVICE void for_each_sum(const Product& product, int64_t first_row,
                                         int64_t first_column, const Use& use) {
    Step<kRows> a(product.a.transposed(), product.depth, first_row, product.rows, shared_memory());
    Step<kColumns> b(product.b, product.depth, first_column, product.columns,
                     shared_memory() + a.kBytes);
    const int row = own_row(0);
    const int column = thread_in_row() * kSide;
    const bool has_sums = first_row + row < product.rows && first_column + column < product.columns;

    float sums[kSide][kSide] = {};
    a.fetch(0);
    b.fetch(0);
    for (int64_t k = 0; k < product.depth; k += kStepDepth) {
      sync_block();
      a.publish();
      b.publish();
      sync_block();
      a.fetch(k + kStepDepth);
      b.fetch(k + kStepDepth);
      if (!has_sums) continue;
      JAGGED_UNROLL
      for (int term = 0; term < kStepDepth; ++term) {
        const Four left = a.read(term, row);
        const Four right = b.read(term, column);
        JAGGED_UNROLL
        for (int i = 0; i < kSide * kSide; ++i) {
          float& sum = sums[i / kSide][i % kSide];
          sum = fma(left.elements[i / kSide], right.elements[i % kSide], sum);
        }
      }
    }
    JAGGED_UNROLL
    for (int i = 0; i < kSide * kSide; ++i) {
      use(i / kSide, column + i % kSide, sums[i / kSide][i % kSide]);
    }
  }
};

}  // namespace jagged::kernels::cuda
