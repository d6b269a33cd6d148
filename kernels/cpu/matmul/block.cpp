#include "kernels/cpu/matmul/block.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul/block.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/matmul/activate-inl.h"
#include "kernels/cpu/matmul/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// With more rows, widening a 16-bit chunk once is cheaper than widening it in every tile.
constexpr int64_t kMaxRowsOnHalves = int64_t{4} * kTileRows;
// The last tiles of a column share the prefetching of b's next chunk, so that memory and arithmetic
// overlap. Earlier ones prefetch a, since b would be evicted before its use.
constexpr int64_t kMaxFetchingTiles = 8;

class BlockProduct {
 public:
  BlockProduct(const Block& block, const BlockScratch& scratch)
      : block_(block),
        product_(block.product),
        scratch_(scratch),
        width_(block.columns.size()),
        tiled_width_(ceil_div(width_, kTileColumns) * kTileColumns),
        has_pairs_(product_.a.dtype == DType::bfloat16 && product_.b.dtype == DType::bfloat16 &&
                   multiplies_pairs()),
        reads_b_in_place_(suits_reading_b_in_place()),
        sums_in_place_(holds_sums(product_.out) && width_ == tiled_width_) {}

  void run() {
    std::fill_n(bias_, tiled_width_, 0.0F);
    if (block_.epilogue.bias) stage_rows(*block_.epilogue.bias, {0, 1}, block_.columns, {bias_, 0});
    if (product_.depth == 0) return finish_without_terms();
    for (int64_t k = 0; k < product_.depth; k += kChunkDepth) {
      add_chunk({k, std::min(k + kChunkDepth, product_.depth)});
    }
  }

 private:
  // What a row of tiles prefetches.
  struct Ahead {
    uintptr_t first;
    int64_t bytes_per_term;
    int64_t bytes_per_panel;
  };

  bool suits_reading_b_in_place() const {
    if (product_.b.panel_stride == 0 || (has_pairs_ && product_.depth % 2 != 0)) return false;
    return product_.b.dtype == DType::float32 || block_.rows.size() <= kMaxRowsOnHalves;
  }

  void add_chunk(Span terms) {
    const Matrix b = panels(terms);
    const int64_t tiles_down = ceil_div(block_.rows.size(), kTileRows);
    const int64_t fetchers = reads_b_in_place_ ? std::min(tiles_down, kMaxFetchingTiles) : 0;
    Span rows = {block_.rows.begin, block_.rows.begin};
    for (int64_t turn = fetchers - tiles_down; turn < fetchers; ++turn) {
      rows = rows_after(rows);
      add_row_of_tiles(rows, terms, b,
                       turn < 0 ? next_of_a(rows, terms) : next_of_b(b, terms, turn, fetchers));
      if (terms.end == product_.depth) finish(rows);
    }
  }

  void add_row_of_tiles(Span rows, Span terms, const Matrix& b, const Ahead& ahead) {
    const MultiplyTile multiply =
        has_pairs_ ? find_tile_of_pairs(rows.size(), b.dtype) : find_tile(rows.size(), b.dtype);
    const Rows<float> spare = {spare_rows_, kChunkDepth};
    const Rows<const float> a = has_pairs_ ? rows_of_pairs(product_.a, rows, terms, spare)
                                           : float_rows(product_.a, rows, terms, spare);
    const Rows<float> sums = sums_of(rows);
    const Rows<const float> addends = terms.begin == 0 ? Rows<const float>{bias_, 0} : sums;
    for (int64_t column = 0; column < width_; column += kTileColumns) {
      for (int64_t m = 0; m < rows.size(); ++m) {
        for (int64_t n = 0; n < kTileColumns; n += kPanelWidth) {
          prefetch_into_l2(address_of(sums[m] + column + n));
        }
      }
      const int64_t panel = column / kPanelWidth;
      multiply({.a = a,
                .b = b.at(0, column),
                .panel_stride = b.panel_stride,
                .panels_left = ceil_div(width_, kPanelWidth) - panel,
                .depth = has_pairs_ ? pairs_in(terms.size()) : terms.size(),
                .addends = addends.from(0, column),
                .sums = sums.from(0, column),
                .ahead = ahead.first + panel * ahead.bytes_per_panel,
                .ahead_step = ahead.bytes_per_term * (has_pairs_ ? 2 : 1)});
    }
  }

  // The last two are even, since a tile of few rows waits on the latency of its multiply-adds.
  Span rows_after(Span rows) const {
    const int64_t left = block_.rows.end - rows.end;
    return {rows.end,
            rows.end + (left <= kTileRows ? left : std::min<int64_t>((left + 1) / 2, kTileRows))};
  }

  // A chunk of the block's columns of b, packed.
  Matrix panels(Span terms) const {
    Matrix b = product_.b;
    if (reads_b_in_place_) {
      b.data = b.at(terms.begin, block_.columns.begin);
      return b;
    }
    (has_pairs_ ? stage_panels_of_pairs : stage_panels)(b, terms, block_.columns, scratch_.panels);
    return {reinterpret_cast<std::byte*>(scratch_.panels), DType::float32, kPanelWidth, 1,
            terms.size() * kPanelWidth};
  }

  // The rows that follow, one for each panel.
  Ahead next_of_a(Span rows, Span terms) const {
    const Matrix& a = product_.a;
    const int64_t size = element_size(a.dtype);
    const int64_t pitch = a.row_stride * size;
    return {address_of(a.at(rows.end - 1, terms.begin)) + pitch, size, pitch};
  }

  // One share of the chunk that takes this one's place: further down, or in the next block.
  Ahead next_of_b(const Matrix& b, Span terms, int64_t share, int64_t shares) const {
    const int64_t size = element_size(b.dtype);
    const int64_t distance = terms.end < product_.depth
                                 ? terms.size()
                                 : ceil_div(width_, kPanelWidth) * product_.depth - terms.begin;
    const int64_t step = ceil_div(kPanelWidth * size, shares);
    return {address_of(b.data) + distance * kPanelWidth * size + share * step * terms.size(), step,
            b.panel_stride * size};
  }

  Rows<float> sums_of(Span rows) const {
    if (sums_in_place_) {
      return {reinterpret_cast<float*>(product_.out.at(rows.begin, block_.columns.begin)),
              product_.out.row_stride};
    }
    const Rows<float> all = {scratch_.sums, tiled_width_};
    // With one chunk, rows are finished before the next begin.
    return product_.depth <= kChunkDepth ? all : all.from(rows.begin - block_.rows.begin);
  }

  void finish(Span rows) const {
    const Rows<float> sums = sums_of(rows);
    if (block_.epilogue.activation)
      activate(*block_.epilogue.activation, sums, rows.size(), width_);
    if (sums_in_place_) return;
    visit_float_dtype(product_.out.dtype, [&]<class T>(T) JAGGED_INLINE {
      for (int64_t m = 0; m < rows.size(); ++m) {
        write_row(sums[m], 1, width_,
                  reinterpret_cast<T*>(product_.out.at(rows.begin + m, block_.columns.begin)),
                  product_.out.column_stride);
      }
    });
  }

  void finish_without_terms() const {
    for (int64_t row = block_.rows.begin; row < block_.rows.end; ++row) {
      std::copy_n(bias_, tiled_width_, sums_of({row, row + 1}).data);
      finish({row, row + 1});
    }
  }

  const Block& block_;
  const Product& product_;
  const BlockScratch& scratch_;
  const int64_t width_;
  const int64_t tiled_width_;
  const bool has_pairs_;
  const bool reads_b_in_place_;
  const bool sums_in_place_;
  HWY_ALIGN float bias_[kBlockColumns];
  HWY_ALIGN float spare_rows_[kTileRows * kChunkDepth];
};

void multiply_block(const Block& block, const BlockScratch& scratch) {
  BlockProduct(block, scratch).run();
}

}  // namespace

MultiplyBlock block_function() { return multiply_block; }

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(block_function);

MultiplyBlock find_multiply_block() { return HWY_DYNAMIC_DISPATCH(block_function)(); }

}  // namespace jagged::kernels::cpu
#endif
