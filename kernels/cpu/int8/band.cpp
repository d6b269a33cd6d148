#include "kernels/cpu/int8/band.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/int8/band.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8/quantize-inl.h"
#include "kernels/cpu/matmul/activate-inl.h"
#include "kernels/cpu/matmul/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// A block of the weight stays in the level-2 cache while the band's rows go by.
constexpr int64_t kMaxBlockBytes = 128 << 10;

void quantize_band(const Int8LinearArgs& args, Span rows, QuantizedGroup* quantized) {
  visit_float_dtype(args.x.dtype, [&]<class T>(T) JAGGED_INLINE {
    for (int64_t m = 0; m < rows.size(); ++m) {
      quantize_row(reinterpret_cast<const T*>(args.x.at(rows.begin + m, 0)), args.x.column_stride,
                   args.depth, quantized + m * args.groups());
    }
  });
}

// A band's rows times some columns of the weight.
class Int8Block {
 public:
  Int8Block(const Int8LinearArgs& args, const Int8Tiles& tiles, Span columns)
      : args_(args),
        tiles_(tiles),
        columns_(columns),
        panels_(args.q + columns.begin / kPanelWidth * args.panel_bytes()) {
    read_row(args.scales + columns.begin, 1, columns.size(), scales_);
    std::fill_n(bias_, kBlockColumns, 0.0F);
    if (args.epilogue.bias) stage_rows(*args.epilogue.bias, {0, 1}, columns, {bias_, 0});
  }

  void multiply(Span rows, const QuantizedGroup* quantized) {
    const int64_t turns = ceil_div(rows.size(), tiles_.most_rows);
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Span own = {rows.size() * turn / turns, rows.size() * (turn + 1) / turns};
      const QuantizedGroup* x = quantized + own.begin * args_.groups();
      sum_products(x, own.size(), turn, turns);
      finish(x, {rows.begin + own.begin, rows.begin + own.end});
    }
  }

 private:
  // Each turn prefetches its share of the next block, so that memory and arithmetic overlap. A lone
  // turn waits for memory anyway, and the next block may be another thread's, so it takes the next
  // tile.
  void sum_products(const QuantizedGroup* x, int64_t rows, int64_t turn, int64_t turns) {
    const int64_t panels = ceil_div(columns_.size(), kPanelWidth);
    const int64_t bytes = args_.panel_bytes();
    const int64_t step = tiles_.columns / kPanelWidth;
    const int64_t lead = turns == 1 ? step : panels;
    std::fill_n(sums_, rows * kBlockColumns, 0.0F);
    for (int64_t panel = 0; panel < panels; panel += step) {
      tiles_.multiply[rows - 1](
          {.x = x,
           .groups = args_.groups(),
           .panels = panels_ + panel * bytes,
           .panels_left = panels - panel,
           .sums = sums_ + panel * kPanelWidth,
           .sums_pitch = kBlockColumns,
           .ahead = address_of(panels_) + (lead + panel) * bytes + bytes * turn / turns,
           .ahead_step = ceil_div(kPanelWidth * kQuadSize, turns)});
    }
  }

  void finish(const QuantizedGroup* x, Span rows) {
    const Rows<float> sums = {sums_, kBlockColumns};
    const int64_t width = columns_.size();
    for (int64_t m = 0; m < rows.size(); ++m) {
      const Vec token_scale = splat(args_.depth > 0 ? x[m * args_.groups()].token_scale : 0);
      for (int64_t n = 0; n < width; n += kLanes) {
        const Vec scale = hn::Mul(load(scales_ + n), token_scale);
        store(hn::Add(hn::Mul(load(sums[m] + n), scale), load(bias_ + n)), sums[m] + n);
      }
    }
    if (args_.epilogue.activation) activate(*args_.epilogue.activation, sums, rows.size(), width);
    visit_float_dtype(args_.out.dtype, [&]<class T>(T) JAGGED_INLINE {
      for (int64_t m = 0; m < rows.size(); ++m) {
        write_row(sums[m], 1, width,
                  reinterpret_cast<T*>(args_.out.at(rows.begin + m, columns_.begin)), 1);
      }
    });
  }

  const Int8LinearArgs& args_;
  const Int8Tiles& tiles_;
  const Span columns_;
  const std::byte* const panels_;
  HWY_ALIGN float scales_[kBlockColumns];
  HWY_ALIGN float bias_[kBlockColumns];
  HWY_ALIGN float sums_[kMaxInt8Rows * kBlockColumns];
};

void multiply_band(const Int8LinearArgs& args, Span rows, const QuantizedGroup* quantized,
                   Span columns) {
  static const Int8Tiles tiles = int8_tiles_within(HWY_TARGET).front();
  const int64_t fitting = kMaxBlockBytes / std::max<int64_t>(args.depth, 1);
  const int64_t width = std::clamp(fitting - fitting % tiles.columns, tiles.columns, kBlockColumns);
  for (int64_t first = columns.begin; first < columns.end; first += width) {
    Int8Block(args, tiles, Span{first, first + width}.within(columns)).multiply(rows, quantized);
  }
}

}  // namespace

BandKernels band_kernels() { return {quantize_band, multiply_band}; }

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(band_kernels);

BandKernels find_band_kernels() { return HWY_DYNAMIC_DISPATCH(band_kernels)(); }

}  // namespace jagged::kernels::cpu
#endif
