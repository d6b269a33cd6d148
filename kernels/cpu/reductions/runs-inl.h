// Loops over contiguous floats that end in a partial vector.
#if defined(JAGGED_CPU_REDUCTIONS_RUNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_REDUCTIONS_RUNS_INL_H
#undef JAGGED_CPU_REDUCTIONS_RUNS_INL_H
#else
#define JAGGED_CPU_REDUCTIONS_RUNS_INL_H
#endif

#include <algorithm>
#include <limits>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/reductions/tiles.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
using WideVec = hn::Vec<Doubles>;
inline constexpr Doubles kDoubles;
// As many floats as a vector has doubles.
inline constexpr hn::Rebind<float, Doubles> kNarrow;
inline constexpr int64_t kWideLanes = hn::MaxLanes(Doubles());

// Independent vectors in flight, to cover the latency of an addition.
inline constexpr int kChains = 4;

inline constexpr int64_t kLineFloats = 16;
// How far ahead a loop that reads once asks for memory, in floats.
inline constexpr int64_t kLookahead = 512;

// Short runs go through each pass in groups, so that one's sums of lanes, square root or division
// overlap with the next one's work. A group stays in the first cache.
inline constexpr int64_t kGroupRuns = 8;
inline constexpr int64_t kGroupFloats = 2048;

// Asks for kCount elements from `base + offset`, which need not exist. A kernel with several
// passes does so in the one that has most to compute, or else memory would idle meanwhile.
template <int64_t kCount = kChains* kLanes, class T>
HWY_INLINE void prefetch_run(const T* base, int64_t offset) {
  unrolled<(kCount * sizeof(T) + kCacheLine - 1) / kCacheLine>([&](int line) JAGGED_INLINE {
    prefetch(address_of(base) + offset * sizeof(T) + line * kCacheLine);
  });
}

template <class Tag>
HWY_INLINE auto sum_of_lanes(Tag tag, hn::Vec<Tag> x) {
  return hn::GetLane(hn::SumOfLanes(tag, x));
}

// Up to `count` elements, with `fill` in the other lanes. `reach` is as in Tile.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_first(Tag tag, const float* from, int64_t count, int64_t reach,
                                   hn::Vec<Tag> fill) {
  constexpr int64_t kWidth = hn::MaxLanes(Tag());
  count = std::min(count, kWidth);
  if (HWY_LIKELY(reach >= kWidth)) {
    return hn::IfThenElse(hn::FirstN(tag, count), hn::LoadU(tag, from), fill);
  }
  float lanes[kWidth];
  hn::StoreU(fill, tag, lanes);
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return hn::LoadU(tag, lanes);
}

template <class Tag>
HWY_INLINE void store_first(Tag tag, hn::Vec<Tag> x, float* to, int64_t count, int64_t reach) {
  constexpr int64_t kWidth = hn::MaxLanes(Tag());
  if (HWY_LIKELY(std::max(count, reach) >= kWidth)) return hn::StoreU(x, tag, to);
  float lanes[kWidth];
  hn::StoreU(x, tag, lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
}

// The sum of the elements, or of their squares, in float64.
template <bool kSquares>
HWY_INLINE double sum_run(const Tile<const float>& x) {
  const auto add = [](WideVec sum, auto narrow) JAGGED_INLINE {
    const WideVec wide = hn::PromoteTo(kDoubles, narrow);
    return kSquares ? hn::MulAdd(wide, wide, sum) : hn::Add(sum, wide);
  };
  const auto add_tail = [&](WideVec sum, int64_t at) JAGGED_INLINE {
    const int64_t count = std::max<int64_t>(x.rows - at, 0);
    return add(sum, load_first(kNarrow, x.data + std::min(at, x.rows), count, x.reach - at,
                               hn::Zero(kNarrow)));
  };
  constexpr int kSums = 2 * kChains;
  WideVec total = hn::Zero(kDoubles);
  int64_t i = 0;
  if (x.rows >= kSums * kWideLanes) {
    WideVec sums[kSums];
    unrolled<kSums>([&](int v) JAGGED_INLINE { sums[v] = total; });
    for (; i + kSums * kWideLanes <= x.rows; i += kSums * kWideLanes) {
      prefetch_run(x.data, i + kLookahead);
      unrolled<kSums>([&](int v) JAGGED_INLINE {
        sums[v] = add(sums[v], hn::LoadU(kNarrow, x.data + i + v * kWideLanes));
      });
    }
    unrolled<kChains>([&](int v) JAGGED_INLINE { sums[v] = hn::Add(sums[v], sums[v + kChains]); });
    total = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  }
  // Two at a time, so that short runs of different lengths take the same branches.
  for (; i < x.rows; i += 2 * kWideLanes) total = add_tail(add_tail(total, i), i + kWideLanes);
  return sum_of_lanes(kDoubles, total);
}

// The largest or smallest element. With a NaN among them it is NaN if kKeepsNaN, and else anything.
template <bool kLargest, bool kKeepsNaN>
HWY_INLINE float extreme_of_run(const Tile<const float>& x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto pick = [](Vec a, Vec b)
                        JAGGED_INLINE { return kLargest ? hn::Max(a, b) : hn::Min(a, b); };
  const Vec worst = splat(kLargest ? -kInfinity : kInfinity);
  auto is_nan = hn::IsNaN(worst);
  const auto take = [&](Vec& best, Vec next) JAGGED_INLINE {
    best = pick(best, next);
    if constexpr (kKeepsNaN) is_nan = hn::Or(is_nan, hn::IsNaN(next));
  };
  Vec best[kChains] = {worst, worst, worst, worst};
  int64_t i = 0;
  for (; i + kChains * kLanes <= x.rows; i += kChains * kLanes) {
    prefetch_run(x.data, i + kLookahead);
    unrolled<kChains>([&](int v) JAGGED_INLINE { take(best[v], load(x.data + i + v * kLanes)); });
  }
  Vec all = pick(pick(best[0], best[1]), pick(best[2], best[3]));
  for (; i < x.rows; i += kLanes) {
    take(all, load_first(kFloats, x.data + i, x.rows - i, x.reach - i, worst));
  }
  if (!hn::AllFalse(kFloats, is_nan)) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kLargest ? hn::MaxOfLanes(kFloats, all) : hn::MinOfLanes(kFloats, all));
}

// The index of the first element that equals `wanted` or is NaN; -1 if there is none.
HWY_INLINE int64_t find_in_run(const Tile<const float>& x, float wanted) {
  for (int64_t i = 0; i < x.rows; i += kLanes) {
    const Vec next = i + kLanes <= x.rows
                         ? load(x.data + i)
                         : load_first(kFloats, x.data + i, x.rows - i, x.reach - i, splat(0));
    const int64_t lane =
        hn::FindFirstTrue(kFloats, hn::Or(hn::Eq(next, splat(wanted)), hn::IsNaN(next)));
    if (lane >= 0) return i + lane;
  }
  return -1;
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
