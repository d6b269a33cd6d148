// Gathers rows. Threads take the destination's units in order, so both sides of a row coalesce.

#include <cstring>
#include <numeric>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/movers.h"
#include "kernels/cuda/row_layout.h"
#include "kernels/interface/indexing/gather.h"

namespace jagged::kernels::cuda {
namespace {

constexpr int kLoadsInFlight = 4;

struct Route {
  RowLayout outer;
  RowLayout inner;
  // From one index of the gathered dimension to the next.
  Offsets pitch;
  int64_t count;
  const std::byte* source;
  std::byte* destination;
  CapacityGuard guard;
  FaultLog faults;
};

template <class Picks, class Unit>
struct Gather {
  Picks picks;
  Route route;
  Unit filling = {};
};

JAGGED_DEVICE bool is_spare(const Ids& ids, int64_t i) {
  return ids.is_batch() && ids.token_of(i) >= ids.lengths.total();
}

JAGGED_DEVICE int64_t safe_row(const Ids& ids, int64_t i) {
  if (is_spare(ids, i)) return kSpareRow;
  const int64_t row = ids.row(i);
  return ids.is_row(row) ? row : kFilledRow;
}
JAGGED_DEVICE int64_t safe_row(const EndTokens& ends, int64_t i) { return ends.row(i); }

// Apart from the copy, since rows of no elements have bad ids too.
JAGGED_DEVICE void report_bad(const Ids& ids, const FaultLog& faults) {
  int64_t i = loop_thread();
  while (i < ids.count && safe_row(ids, i) != kFilledRow) i += loop_threads();
  report_for_warp(faults, i < ids.count ? ids.fault(i) : Fault{});
}
JAGGED_DEVICE void report_bad(const EndTokens& /*ends*/, const FaultLog& /*faults*/) {}

template <class Picks, class Unit>
JAGGED_KERNEL(kLoopThreads, 6)
void gather_kernel(JAGGED_PARAMETER Gather<Picks, Unit> gather) {
  const Route& route = gather.route;
  if (!route.guard.passes()) return;
  report_bad(gather.picks, route.faults);
  const int64_t units = route.outer.units * route.count * route.inner.units;
  const int64_t threads = loop_threads();
  for (int64_t first = loop_thread(); first < units; first += threads * kLoadsInFlight) {
    Unit loaded[kLoadsInFlight];
    std::byte* destinations[kLoadsInFlight] = {};
    JAGGED_UNROLL
    for (int k = 0; k < kLoadsInFlight; ++k) {
      const int64_t unit = first + k * threads;
      if (unit >= units) continue;
      const int64_t rows_before = unit / route.inner.units;
      const int64_t plane = route.outer.units == 1 ? 0 : rows_before / route.count;
      const int64_t i = rows_before - plane * route.count;
      const int64_t row = safe_row(gather.picks, i);
      if (row == kSpareRow) continue;
      const Offsets outer = route.outer.locate(plane);
      const Offsets inner = route.inner.locate(unit - rows_before * route.inner.units);
      loaded[k] = row == kFilledRow
                      ? gather.filling
                      : Verbatim<Unit>().load(route.source + outer.source +
                                              row * route.pitch.source + inner.source);
      destinations[k] =
          route.destination + outer.destination + i * route.pitch.destination + inner.destination;
    }
    JAGGED_UNROLL
    for (int k = 0; k < kLoadsInFlight; ++k) {
      if (destinations[k] != nullptr) Verbatim<Unit>().store(loaded[k], destinations[k]);
    }
  }
}

void add_limits(const Ids& ids, CapacityGuard& guard) {
  if (ids.is_batch()) guard.add(ids.lengths, {});
}
void add_limits(const EndTokens& ends, CapacityGuard& guard) {
  guard.add(ends.lengths, {&ends.tokens});
}

Route make_route(const GatherArgs& args, const Gpu& gpu) {
  const Strided& from = args.source;
  const Strided& to = args.destination;
  const int64_t size = element_size(to.dtype);
  const Offsets pitch{from.strides[args.dim] * size, to.strides[args.dim] * size};
  // Every row starts at a multiple of these from the data.
  Offsets step = pitch;
  for (int dim = 0; dim < args.dim; ++dim) {
    step = {std::gcd(step.source, from.strides[dim] * size),
            std::gcd(step.destination, to.strides[dim] * size)};
  }
  const auto widest = static_cast<int>(sizeof(Chunk) / size);
  return {{args.outer(from), args.outer(to), 1},
          {args.inner(from), args.inner(to), widest, {step}},
          pitch,
          to.sizes[args.dim],
          from.data,
          to.data,
          CapacityGuard(gpu.faults),
          gpu.faults};
}

}  // namespace

void gather(const GatherArgs& args, Resources& resources) {
  const Gpu& gpu = resources.gpu();
  Route route = make_route(args, gpu);
  const int64_t size = element_size(args.destination.dtype);
  const int elements = route.inner.unit_elements;
  const int64_t threads = ceil_div(args.destination.numel() / elements, kLoadsInFlight);
  const auto launch = [&]<class Picks>(const Picks& picks) {
    add_limits(picks, route.guard);
    with_verbatim(elements * size, [&]<class Unit>(Verbatim<Unit>) {
      Gather<Picks, Unit> parameter{picks, route};
      for (int i = 0; args.fill_value != nullptr && i < elements; ++i) {
        std::memcpy(reinterpret_cast<std::byte*>(&parameter.filling) + i * size, args.fill_value,
                    size);
      }
      launch_loop(gather_kernel<Picks, Unit>, threads, gpu, parameter);
    });
  };
  std::visit(launch, args.picks);
}

}  // namespace jagged::kernels::cuda
