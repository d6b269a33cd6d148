// Folding the rows of a tile into one. Columns are independent, so the plain loops over them can be
// left for the compiler to vectorise, on each target and for each type.
#if defined(JAGGED_CPU_REDUCTIONS_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_REDUCTIONS_FOLD_INL_H
#undef JAGGED_CPU_REDUCTIONS_FOLD_INL_H
#else
#define JAGGED_CPU_REDUCTIONS_FOLD_INL_H
#endif

#include <concepts>
#include <limits>
#include <type_traits>

#include "kernels/cpu/reductions/runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Integers are summed unsigned, so that they may wrap around.
template <class T, bool kSquares = false>
struct Sum {
  using State = std::conditional_t<std::same_as<T, float>, double, uint64_t>;
  static constexpr State kStart = 0;

  static HWY_INLINE State lift(T x) {
    return kSquares ? static_cast<State>(x) * static_cast<State>(x) : static_cast<State>(x);
  }
  static HWY_INLINE State merge(State a, State b) { return a + b; }
  static HWY_INLINE WideVec lift_vector(const float* from) {
    const WideVec x = hn::PromoteTo(kDoubles, hn::LoadU(kNarrow, from));
    return kSquares ? hn::Mul(x, x) : x;
  }
  static HWY_INLINE WideVec merge_vectors(WideVec a, WideVec b) { return hn::Add(a, b); }
  static HWY_INLINE double of_run(const Tile<const float>& x) { return sum_run<kSquares>(x); }
};

template <class T>
struct Product {
  using State = typename Sum<T>::State;
  static constexpr State kStart = 1;

  static HWY_INLINE State lift(T x) { return static_cast<State>(x); }
  static HWY_INLINE State merge(State a, State b) { return a * b; }
  static HWY_INLINE WideVec lift_vector(const float* from) { return Sum<T>::lift_vector(from); }
  static HWY_INLINE WideVec merge_vectors(WideVec a, WideVec b) { return hn::Mul(a, b); }
  static HWY_INLINE double of_run(const Tile<const float>& x) {
    WideVec products = hn::Set(kDoubles, 1);
    int64_t i = 0;
    for (; i + kWideLanes <= x.rows; i += kWideLanes) {
      products = hn::Mul(products, lift_vector(x.data + i));
    }
    double lanes[kWideLanes];
    hn::StoreU(products, kDoubles, lanes);
    double product = 1;
    for (const double lane : lanes) product *= lane;
    for (; i < x.rows; ++i) product *= x.data[i];
    return product;
  }
};

template <class T>
HWY_INLINE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class T, bool kLargest, bool kKeepsNaN = true>
struct Extreme {
  using State = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -kHighest : Limits::min();
  static constexpr T kStart = kLargest ? kLowest : kHighest;

  static HWY_INLINE T lift(T x) { return x; }
  static HWY_INLINE T merge(T a, T b) {
    const T best = (kLargest ? b > a : b < a) ? b : a;
    return kKeepsNaN && is_nan(b) ? b : best;
  }
  static HWY_INLINE Vec lift_vector(const float* from) { return load(from); }
  static HWY_INLINE Vec merge_vectors(Vec a, Vec b) {
    if constexpr (!kKeepsNaN) return kLargest ? hn::Max(a, b) : hn::Min(a, b);
    return hn::IfThenElse(hn::Or(kLargest ? hn::Gt(b, a) : hn::Lt(b, a), hn::IsNaN(b)), b, a);
  }
  static HWY_INLINE float of_run(const Tile<const float>& x) {
    return extreme_of_run<kLargest, kKeepsNaN>(x);
  }
};

// How many of a narrow tile's rows are taken as one long row, to fill the vectors.
template <class T>
HWY_INLINE int64_t rows_together(const Tile<T>& x) {
  constexpr int64_t kLongRow = 64;
  const bool pays = x.columns < kLongRow / 2 && x.rows * x.columns >= 2 * kLongRow;
  return pays && x.pitch == x.columns ? kLongRow / x.columns : 1;
}

// Four rows, `step` apart, of `count` columns.
template <class Reducer, class T>
HWY_INLINE void fold_four(const T* HWY_RESTRICT from, int64_t step, int64_t count,
                          typename Reducer::State* HWY_RESTRICT states) {
  for (int64_t i = 0; i < count; ++i) {
    const auto first = Reducer::merge(Reducer::lift(from[i]), Reducer::lift(from[i + step]));
    const auto second =
        Reducer::merge(Reducer::lift(from[i + 2 * step]), Reducer::lift(from[i + 3 * step]));
    states[i] = Reducer::merge(states[i], Reducer::merge(first, second));
  }
}

// The same for kLineFloats columns.
template <class Reducer, class T>
HWY_INLINE void fold_four_lines(const T* from, int64_t step, typename Reducer::State* states) {
  if constexpr (std::same_as<T, float>) {
    using Tag = hn::CappedTag<typename Reducer::State, kLineFloats>;
    constexpr int64_t kWidth = hn::MaxLanes(Tag());
    unrolled<kLineFloats / kWidth>([&](int v) JAGGED_INLINE {
      const auto pair = [&](int64_t row) JAGGED_INLINE {
        const float* first = from + row * step + v * kWidth;
        return Reducer::merge_vectors(Reducer::lift_vector(first),
                                      Reducer::lift_vector(first + step));
      };
      const auto before = hn::LoadU(Tag(), states + v * kWidth);
      hn::StoreU(Reducer::merge_vectors(before, Reducer::merge_vectors(pair(0), pair(2))), Tag(),
                 states + v * kWidth);
    });
  } else {
    fold_four<Reducer>(from, step, kLineFloats, states);
  }
}

template <class Reducer, class T>
HWY_NOINLINE void fold_columns(const Tile<const T> x,
                               typename Reducer::State* HWY_RESTRICT states) {
  const int64_t together = rows_together(x);
  const int64_t span = together * x.columns;
  const int64_t step = together * x.pitch;
  const int64_t ahead = 4 * step * (kLookahead / (4 * step) + 1);
  for (int64_t i = 0; i < span; ++i) states[i] = Reducer::kStart;
  int64_t row = 0;
  for (; row + 4 * together <= x.rows; row += 4 * together) {
    const T* from = x.row(row);
    int64_t i = 0;
    for (; i + kLineFloats <= span; i += kLineFloats) {
      if (step == span) {
        prefetch_run<4 * kLineFloats>(from, ahead + 4 * i);
      } else {
        unrolled<4>([&](int r)
                        JAGGED_INLINE { prefetch_run<kLineFloats>(from, ahead + r * step + i); });
      }
      fold_four_lines<Reducer>(from + i, step, states + i);
    }
    fold_four<Reducer>(from + i, step, span - i, states + i);
  }
  for (; row < x.rows; row += together) {
    const T* HWY_RESTRICT from = x.row(row);
    const int64_t count = std::min(together, x.rows - row) * x.columns;
    for (int64_t i = 0; i < count; ++i) {
      states[i] = Reducer::merge(states[i], Reducer::lift(from[i]));
    }
  }
  for (int64_t i = span - x.columns - 1; i >= 0; --i) {
    states[i] = Reducer::merge(states[i], states[i + x.columns]);
  }
}

// Gives a state for each column. Unless x is a run, `states` has room for kMaxColumns.
template <class Reducer, class T>
HWY_INLINE void fold(const Tile<const T>& x, typename Reducer::State* states) {
  if (!x.is_run) return fold_columns<Reducer>(x, states);
  if constexpr (std::same_as<T, float>) {
    states[0] = Reducer::of_run(x);
  } else {
    auto state = Reducer::kStart;
    for (int64_t i = 0; i < x.rows; ++i) state = Reducer::merge(state, Reducer::lift(x.data[i]));
    states[0] = state;
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
