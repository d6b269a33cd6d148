// Checking a page table, with a warp to a sequence, and appending, with a warp to a token.

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/movers.h"
#include "kernels/cuda/row_layout.h"
#include "kernels/paged.h"

namespace jagged::kernels::cuda {
namespace {

struct PageCheck {
  PageUse use;
  CapacityGuard guard;
  FaultLog faults;

  PageCheck(const PageUse& use, const Gpu& gpu) : use(use), guard(gpu.faults), faults(gpu.faults) {
    // Lengths that the table cannot hold are the check's to word, so only invalid ones stop it.
    Lengths lengths = use.lengths;
    lengths.token_bound = kMaxElements;
    guard.add(lengths, {});
    guard.add(use.table);
  }

  JAGGED_DEVICE void report_faults() const {
    Fault fault;
    for (int64_t sequence = loop_thread() / kLanes; sequence < use.lengths.count && !fault;
         sequence += loop_threads() / kLanes) {
      fault = use.check(sequence, lane_index(), kLanes);
    }
    report_for_warp(faults, fault);
  }
};

JAGGED_KERNEL(kLoopThreads, 1) void check_pages_kernel(JAGGED_PARAMETER PageCheck check) {
  if (check.guard.passes()) check.report_faults();
}

// The keys' or the values' way to the pool, in bytes.
struct PoolRoute {
  RowLayout token;
  const std::byte* source;
  const int64_t* starts;
  std::byte* pool;
  Offsets token_stride;
  int64_t page_stride;
};

PoolRoute route_for(const AppendArgs::Copy& copy, int widest) {
  const Strided& from = copy.source.rows;
  const Strided& to = copy.pool.rows;
  const int64_t size = element_size(to.dtype);
  const Offsets token_stride{from.strides[0] * size, to.strides[0] * size};
  const int64_t page_stride = copy.pool.sequence_stride * size;
  return {
      {from.without_first_dim(), to.without_first_dim(), widest, {token_stride, {0, page_stride}}},
      from.data,
      copy.source.starts,
      to.data,
      token_stride,
      page_stride};
}

struct Append {
  PageCheck check;
  std::array<PoolRoute, 2> routes;
};

template <class Unit>
JAGGED_KERNEL(kLoopThreads, 4)
void append_kernel(JAGGED_PARAMETER Append append) {
  if (!append.check.guard.passes()) return;
  append.check.report_faults();
  const PageUse& use = append.check.use;
  const Lengths& batch = use.newest;
  for (int64_t token = loop_thread() / kLanes; token < batch.total();
       token += loop_threads() / kLanes) {
    const int64_t sequence = sequence_of(batch.packed_offsets, token, 0, batch.count - 1);
    if (use.check_sequence(sequence)) continue;
    const int64_t i = token - batch.packed_offsets[sequence];
    const int64_t position = use.tokens(sequence).begin + i;
    const int64_t page = use.table.row(sequence)[position >> use.table.shift];
    if (!use.table.is_page(page)) continue;
    JAGGED_UNROLL
    for (const PoolRoute& route : append.routes) {
      const std::byte* source =
          route.source + (route.starts[sequence] + i) * route.token_stride.source;
      std::byte* slot = route.pool + page * route.page_stride +
                        use.table.slot_of(position) * route.token_stride.destination;
      for (int64_t unit = lane_index(); unit < route.token.units; unit += kLanes) {
        const Offsets at = route.token.locate(unit);
        Verbatim<Unit>().store(Verbatim<Unit>().load(source + at.source), slot + at.destination);
      }
    }
  }
}

}  // namespace

void check_pages(const PageUse& use, Resources& resources) {
  PageCheck check(use, resources.gpu());
  check.guard.add(use.newest, {});
  launch_loop(check_pages_kernel, use.lengths.count * kLanes, resources.gpu(), check);
}

void append_kv(const AppendArgs& args, Resources& resources) {
  const auto& [keys, values] = args.copies;
  const int64_t size = element_size(keys.pool.rows.dtype);
  // One launch moves both, so both take the narrower of their units.
  auto elements = static_cast<int>(sizeof(Chunk) / size);
  for (const AppendArgs::Copy& copy : args.copies) {
    elements = route_for(copy, elements).token.unit_elements;
  }
  Append append{{args.use, resources.gpu()},
                {route_for(keys, elements), route_for(values, elements)}};
  append.check.guard.add(args.use.newest, {&keys.source, &values.source});
  const int64_t warps = std::max(args.use.newest.token_bound, args.use.newest.count);
  with_verbatim(elements * size, [&]<class Unit>(Verbatim<Unit>) {
    launch_loop(append_kernel<Unit>, warps * kLanes, resources.gpu(), append);
  });
}

}  // namespace jagged::kernels::cuda
