// The passes of softmax, log_softmax and normalize. The softmaxes have one of exponentials between
// their first and last.
#if defined(JAGGED_CPU_REDUCTIONS_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_REDUCTIONS_PASSES_INL_H
#undef JAGGED_CPU_REDUCTIONS_PASSES_INL_H
#else
#define JAGGED_CPU_REDUCTIONS_PASSES_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/reductions/map-inl.h"
#include "kernels/interface/reductions/reductions.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// Sets `a` to the maximum; or to 0, and `sums` to those of the squares.
template <Rescaling kRescaling, bool kIsRun>
HWY_INLINE void first_pass(const Tile<const float>& x, Columns<kIsRun>& columns) {
  if constexpr (kRescaling == Rescaling::normalize) {
    std::fill_n(columns.a, x.columns, 0.0F);
    fold<Sum<float, true>>(x, columns.sums);
  } else {
    // A NaN reaches the sum through its exponential, whatever the maximum is.
    fold<Extreme<float, true, false>>(x, columns.a);
    // A finite maximum lets a chunk that is all -inf add nothing, instead of NaN.
    for (int64_t i = 0; i < x.columns; ++i) {
      columns.a[i] = std::max(columns.a[i], std::numeric_limits<float>::lowest());
    }
  }
}

// Softmax applies it to the exponentials, and the others to the input.
template <Rescaling kRescaling>
inline constexpr Formula kLastPass =
    kRescaling == Rescaling::softmax       ? Formula::product
    : kRescaling == Rescaling::log_softmax ? Formula::difference
                                           : Formula::double_product;

// Turns one column's maximum and sum into that formula's operands.
template <Rescaling kRescaling, bool kIsRun>
HWY_INLINE void set_last_operands(Columns<kIsRun>& columns, int64_t i, double eps) {
  if constexpr (kRescaling == Rescaling::normalize) {
    // A division would be the slowest step, and one float cannot hold every norm's reciprocal.
    const double norm = std::max(std::sqrt(columns.sums[i]), eps);
    columns.a[i] = norm < 0x1p-64 ? 0x1p64F : norm > 0x1p64 ? 0x1p-32F : 1;
    columns.b[i] = static_cast<float>(1 / (norm * columns.a[i]));
  } else {
    const auto sum = static_cast<float>(columns.sums[i]);
    columns.b[i] = kRescaling == Rescaling::softmax ? 1 / sum : std::log(sum);
  }
}

// All passes of a whole run that fits one vector.
template <Rescaling kRescaling>
HWY_INLINE void softmax_in_register(const Tile<const float>& x, const Tile<float>& y) {
  const Vec all =
      load_first(kFloats, x.data, x.rows, x.reach, splat(-std::numeric_limits<float>::infinity()));
  const Vec below = hn::Sub(all, hn::MaxOfLanes(kFloats, all));
  Vec exponentials[1] = {hn::Mul(below, splat(kLog2E))};
  exp2_nonpositive(exponentials);
  const Vec sums = hn::SumOfLanes(kFloats, exponentials[0]);
  const Vec result = kRescaling == Rescaling::softmax
                         ? hn::Div(exponentials[0], sums)
                         : hn::Sub(below, splat(std::log(hn::GetLane(sums))));
  store_first(kFloats, result, y.data, x.rows, y.reach);
}

// Gathers whole runs into groups, and rescales those.
template <Rescaling kRescaling>
class ShortRuns {
 public:
  explicit ShortRuns(double eps) : eps_(eps) {}

  static bool takes(int64_t length) { return length <= kGroupFloats / 2; }

  HWY_INLINE void add(const Tile<const float>& x, const Tile<float>& y) {
    if (kRescaling != Rescaling::normalize && x.rows <= kLanes) {
      // Results are written in order, since a partial vector's store spills into the next.
      if (count_ > 0) flush();
      return softmax_in_register<kRescaling>(x, y);
    }
    const int64_t room = whole_vectors(x.rows);
    if (count_ == kGroupRuns || used_ + room > kGroupFloats) flush();
    Run& run = runs_[count_++];
    run.x = x;
    run.y = y;
    run.exponentials = {exponentials_ + used_, x.rows, 1, 1, room, true};
    used_ += room;
    first_pass<kRescaling>(x, run.columns);
  }

  HWY_NOINLINE void flush() {
    for (int64_t i = 0; i < count_; ++i) {
      Run& run = runs_[i];
      if constexpr (kRescaling != Rescaling::normalize) {
        map_run<Formula::exponential>(run.x, run.exponentials, run.columns, used_, run.y.data, 0);
      }
    }
    for (int64_t i = 0; i < count_; ++i) {
      set_last_operands<kRescaling>(runs_[i].columns, 0, eps_);
    }
    for (int64_t i = 0; i < count_; ++i) {
      Run& run = runs_[i];
      map_run<kLastPass<kRescaling>>(
          kRescaling == Rescaling::softmax ? run.exponentials.read_only() : run.x, run.y,
          run.columns, used_, run.y.data, kLookahead);
    }
    count_ = used_ = 0;
  }

 private:
  struct Run {
    Tile<const float> x;
    Tile<float> y;
    Tile<float> exponentials;
    Columns<true> columns;
  };

  double eps_;
  int64_t count_ = 0;
  int64_t used_ = 0;
  Run runs_[kGroupRuns];
  HWY_ALIGN float exponentials_[kGroupFloats];
};

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
