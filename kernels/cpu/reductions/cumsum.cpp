#include <algorithm>

#include <bit>

#include "kernels/cpu/reductions/tiles.h"
#include "kernels/interface/reductions/reductions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reductions/cumsum.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reductions/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// A split segment is read twice, so chunks are large.
constexpr int64_t kChunkElements = 128 << 10;

// For TableLookupLanes: lane i takes lane i - distance, or the first.
HWY_INLINE auto lanes_back(int64_t distance) {
  const hn::RebindToSigned<Doubles> integers;
  const auto lanes = hn::Max(hn::Iota(integers, -distance), hn::Zero(integers));
  return hn::IndicesFromVec(kDoubles, lanes);
}

HWY_INLINE void scan_run(const Tile<const float> x, const Tile<float> y, double before) {
  const auto last_lane =
      hn::IndicesFromVec(kDoubles, hn::Set(hn::RebindToSigned<Doubles>(), kWideLanes - 1));
  WideVec carry = hn::Set(kDoubles, before);
  const auto running_sums = [&](auto next) JAGGED_INLINE {
    WideVec sums = hn::PromoteTo(kDoubles, next);
    unrolled<std::countr_zero(uint64_t{kWideLanes})>([&](int round) JAGGED_INLINE {
      const int distance = 1 << round;
      const WideVec earlier = hn::TableLookupLanes(sums, lanes_back(distance));
      sums = hn::Add(sums, hn::IfThenZeroElse(hn::FirstN(kDoubles, distance), earlier));
    });
#if HWY_TARGET == HWY_SCALAR  // Whose DemoteTo gives the largest float in place of infinity.
    const auto result = hn::Set(kNarrow, static_cast<float>(hn::GetLane(hn::Add(carry, sums))));
#else
    const auto result = hn::DemoteTo(kNarrow, hn::Add(carry, sums));
#endif
    carry = hn::Add(carry, hn::TableLookupLanes(sums, last_lane));
    return result;
  };
  int64_t i = 0;
  for (; i + kChains * kWideLanes <= x.rows; i += kChains * kWideLanes) {
    prefetch_run<kChains * kWideLanes>(y.data, i + kLookahead);
    unrolled<kChains>([&](int v) JAGGED_INLINE {
      const int64_t at = i + v * kWideLanes;
      hn::StoreU(running_sums(hn::LoadU(kNarrow, x.data + at)), kNarrow, y.data + at);
    });
  }
  for (; i < x.rows; i += kWideLanes) {
    const auto next = load_first(kNarrow, x.data + i, x.rows - i, x.reach - i, hn::Zero(kNarrow));
    store_first(kNarrow, running_sums(next), y.data + i, x.rows - i, y.reach - i);
  }
}

// `sums` comes with those of the rows before the tile.
template <class T, class State>
HWY_INLINE void scan(const Tile<const T>& x, const Tile<T>& y, State* HWY_RESTRICT sums) {
  if (x.is_run) {
    if constexpr (std::same_as<T, float>) {
      scan_run(x, y, sums[0]);
    } else {
      State sum = sums[0];
      for (int64_t i = 0; i < x.rows; ++i) y.data[i] = static_cast<T>(sum += x.data[i]);
    }
    return;
  }
  for (int64_t row = 0; row < x.rows; ++row) {
    const T* HWY_RESTRICT from = x.row(row);
    T* HWY_RESTRICT to = y.row(row);
    for (int64_t i = 0; i < x.columns; ++i) to[i] = static_cast<T>(sums[i] += from[i]);
  }
}

template <class T>
void cumsum_as(const CumsumArgs& args, const PiecePlan& plan) {
  using State = typename Sum<T>::State;
  const TileReader<T> reader(plan);
  const TileWriter<T> writer(plan, args.result, result_dtype(Reduction::sum, args.x.dtype));
  const Scratch scratch(plan.resources(), plan.partials() * static_cast<int64_t>(sizeof(State)));
  auto* partials = scratch.as<State>();

  // Each chunk's slot gets the sums up to its end. Nothing needs the last chunk's.
  if (plan.splits()) {
    plan.run([&](Pieces piece, int worker) HWY_ATTR {
      State sums[kMaxColumns];
      while (piece.next()) {
        if (piece.first_row + piece.rows == piece.length) continue;
        fold<Sum<T>>(reader.read(piece, worker), sums);
        std::copy_n(sums, piece.columns, partials + plan.partial(piece, piece.chunk));
      }
    });
  }
  plan.for_each_split([&](const Piece& piece, int /*worker*/) HWY_ATTR {
    for (int64_t chunk = 1; chunk < plan.chunking().chunks(piece.length) - 1; ++chunk) {
      const State* before = partials + plan.partial(piece, chunk - 1);
      State* sums = partials + plan.partial(piece, chunk);
      for (int64_t i = 0; i < piece.columns; ++i) sums[i] += before[i];
    }
  });
  plan.run([&](Pieces piece, int worker) HWY_ATTR {
    State sums[kMaxColumns];
    while (piece.next()) {
      if (piece.rows == 0) continue;
      if (piece.chunk > 0) {
        std::copy_n(partials + plan.partial(piece, piece.chunk - 1), piece.columns, sums);
      } else {
        sums[0] = 0;
        std::fill_n(sums + 1, piece.columns - 1, 0);
      }
      scan(reader.read(piece, worker), writer.open(piece, worker, true), sums);
      writer.close(piece, worker);
    }
  });
}

}  // namespace

void scan_segments(const CumsumArgs& args, Resources& resources) {
  const PiecePlan plan(args.x, chunks_of(kChunkElements, args.x), resources);
  visit_accumulator(args.x.dtype, [&]<class T>(T) HWY_ATTR { cumsum_as<T>(args, plan); });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(scan_segments);

void cumsum(const CumsumArgs& args, Resources& resources) {
  if (args.x.row_bound() == 0 || args.x.width == 0) return;
  HWY_DYNAMIC_DISPATCH(scan_segments)(args, resources);
}

}  // namespace jagged::kernels::cpu
#endif
