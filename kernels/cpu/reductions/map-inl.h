// Writing a formula of x, a and b for each element of a tile, where a and b belong to its column.
#if defined(JAGGED_CPU_REDUCTIONS_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_REDUCTIONS_MAP_INL_H
#undef JAGGED_CPU_REDUCTIONS_MAP_INL_H
#else
#define JAGGED_CPU_REDUCTIONS_MAP_INL_H
#endif

#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/reductions/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

enum class Formula : uint8_t {
  // exp(x - a), which is also summed.
  exponential,
  // x - a - b
  difference,
  // x * b
  product,
  // x * a * b
  double_product,
};

// Values for each column, with room for `map` to repeat them.
template <bool kIsRun>
struct Columns {
  static constexpr int64_t kRoom = kIsRun ? 1 : kMaxColumns;

  float a[kRoom];
  float b[kRoom];
  double sums[kRoom];
};

template <Formula kFormula, int kCount, class A, class B>
HWY_INLINE void evaluate(Vec (&x)[kCount], const A& a, const B& b) {
  unrolled<kCount>([&](int v) JAGGED_INLINE {
    if constexpr (kFormula == Formula::exponential) {
      x[v] = hn::Mul(hn::Sub(x[v], a(v)), splat(kLog2E));
    } else if constexpr (kFormula == Formula::difference) {
      x[v] = hn::Sub(hn::Sub(x[v], a(v)), b(v));
    } else {
      x[v] = hn::Mul(kFormula == Formula::product ? x[v] : hn::Mul(x[v], a(v)), b(v));
    }
  });
  if constexpr (kFormula == Formula::exponential) exp2_nonpositive(x);
}

// Contiguous elements of two tiles. The reaches are as in Tile.
struct MappedSpan {
  const float* from;
  int64_t from_reach;
  float* to;
  int64_t to_reach;
  int64_t count;
  // What to prefetch: that far from `from`, and that far from `result`.
  int64_t from_ahead;
  const float* result;
  int64_t result_ahead;
};

// a(i) and b(i) give the operands from element i on, and add(i, vectors) sums exponentials.
template <Formula kFormula, class A, class B, class Add>
HWY_INLINE void map_span(const MappedSpan& s, const A& a, const B& b, const Add& add) {
  constexpr bool kSums = kFormula == Formula::exponential;
  int64_t i = 0;
  const auto a_here = [&](int v) JAGGED_INLINE { return a(i + v * kLanes); };
  const auto b_here = [&](int v) JAGGED_INLINE { return b(i + v * kLanes); };
  for (; i + kChains * kLanes <= s.count; i += kChains * kLanes) {
    if constexpr (kFormula != Formula::product) {
      prefetch_run(s.from, i + s.from_ahead);
      prefetch_run(s.result, i + s.result_ahead);
    }
    Vec x[kChains];
    unrolled<kChains>([&](int v) JAGGED_INLINE { x[v] = load(s.from + i + v * kLanes); });
    evaluate<kFormula>(x, a_here, b_here);
    unrolled<kChains>([&](int v) JAGGED_INLINE { store(x[v], s.to + i + v * kLanes); });
    if constexpr (kSums) add(i, x);
  }
  for (; i < s.count; i += kLanes) {
    const int64_t reach = std::max(s.from_reach, s.count) - i;
    // What fills the other lanes adds nothing to a sum.
    const Vec fill = splat(kSums ? -std::numeric_limits<float>::infinity() : 0);
    Vec x[1] = {load_first(kFloats, s.from + i, s.count - i, reach, fill)};
    evaluate<kFormula>(x, a_here, b_here);
    store_first(kFloats, x[0], s.to + i, s.count - i, s.to_reach - i);
    if constexpr (kSums) add(i, x);
  }
}

// Exponentials are summed in float32 for this many steps, and then move to float64.
inline constexpr int64_t kStepsInFloat32 = 32;

// As `map`, with the prefetches of a MappedSpan.
template <Formula kFormula>
HWY_INLINE void map_run(const Tile<const float> x, const Tile<float> y, Columns<true>& columns,
                        int64_t from_ahead, const float* result, int64_t result_ahead) {
  constexpr bool kSums = kFormula == Formula::exponential;
  const int64_t block = kSums ? kStepsInFloat32 * kChains * kLanes : x.rows;
  const Vec a = splat(kFormula == Formula::product ? 0 : columns.a[0]);
  const Vec b = splat(kSums ? 0 : columns.b[0]);
  double total = 0;
  for (int64_t i = 0; i < x.rows; i += block) {
    Vec sums = splat(0);
    map_span<kFormula>(
        {x.data + i, x.reach - i, y.data + i, y.reach - i, std::min(block, x.rows - i), from_ahead,
         result + i, result_ahead},
        [&](int64_t) JAGGED_INLINE { return a; }, [&](int64_t) JAGGED_INLINE { return b; },
        [&]<int kCount>(int64_t, const Vec(&next)[kCount]) JAGGED_INLINE {
          Vec step = next[0];
          unrolled<kCount - 1>([&](int v) JAGGED_INLINE { step = hn::Add(step, next[v + 1]); });
          sums = hn::Add(sums, step);
        });
    if constexpr (kSums) total += sum_of_lanes(kFloats, sums);
  }
  if constexpr (kSums) columns.sums[0] = total;
}

// Writes the formula's results to y, which has x's layout and may be x.
template <Formula kFormula>
HWY_NOINLINE void map(const Tile<const float>& x, const Tile<float>& y, Columns<true>& columns) {
  map_run<kFormula>(x, y, columns, std::max(x.rows, kLookahead), y.data, kLookahead);
}

template <Formula kFormula>
HWY_NOINLINE void map(const Tile<const float> x, const Tile<float> y, Columns<false>& columns) {
  constexpr bool kSums = kFormula == Formula::exponential;
  const int64_t together = rows_together(x);
  const int64_t span = together * x.columns;
  for (int64_t i = x.columns; i < whole_vectors(span); ++i) {
    if constexpr (kFormula != Formula::product) columns.a[i] = columns.a[i - x.columns];
    if constexpr (!kSums) columns.b[i] = columns.b[i - x.columns];
  }
  if constexpr (kSums) std::fill_n(columns.sums, span, 0.0);
  const bool is_contiguous = x.pitch == x.columns;
  const int64_t from_ahead = is_contiguous ? x.rows * x.pitch : x.columns;
  for (int64_t row = 0; row < x.rows;) {
    // The exponential has no `b`, whose room takes the sums in float32.
    if constexpr (kSums) std::fill_n(columns.b, whole_vectors(span), 0.0F);
    for (int64_t step = 0; step < kStepsInFloat32 && row < x.rows; ++step, row += together) {
      const int64_t reach = is_contiguous ? (x.rows - row) * x.columns : 0;
      // In place, a store past the row would spoil the next one.
      map_span<kFormula>(
          {x.row(row), reach, y.row(row), x.data == y.data ? 0 : reach,
           std::min(together, x.rows - row) * x.columns, from_ahead, y.row(row),
           std::max(x.pitch, kLookahead)},
          [&](int64_t i) JAGGED_INLINE { return load(columns.a + i); },
          [&](int64_t i) JAGGED_INLINE { return load(columns.b + i); },
          [&]<int kCount>(int64_t i, const Vec(&next)[kCount]) JAGGED_INLINE {
            unrolled<kCount>([&](int v) JAGGED_INLINE {
              float* sums = columns.b + i + v * kLanes;
              store(hn::Add(load(sums), next[v]), sums);
            });
          });
    }
    if constexpr (kSums) {
      for (int64_t i = 0; i < span; ++i) columns.sums[i] += columns.b[i];
    }
  }
  if constexpr (kSums) {
    for (int64_t i = span - x.columns - 1; i >= 0; --i)
      columns.sums[i] += columns.sums[i + x.columns];
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
