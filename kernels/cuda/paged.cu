// Checking a page table, with a warp to a sequence, and appending, with a warp to a token.

#include <bit>

#include "kernels/cuda/grid.h"
#include "kernels/cuda/guard.h"
#include "kernels/cuda/movers.h"
#include "kernels/cuda/row_layout.h"
#include "kernels/interface/attention/paged.h"
#include "kernels/interface/scratch.h"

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
    for (int64_t sequence = loop_thread() / kLanes; sequence < use.newest.count && !fault;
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

// Where a token goes. A token that has no valid slot is skipped.
struct Slot {
  int64_t sequence = 0;
  int64_t index_in_sequence = 0;
  int64_t page = -1;
  int64_t index_in_page = 0;

  JAGGED_DEVICE Slot(const PageUse& use, int64_t token)
      : sequence(sequence_of(use.newest.packed_offsets, token, 0, use.newest.count - 1)),
        index_in_sequence(token - use.newest.packed_offsets[sequence]) {
    if (use.check_sequence(sequence)) return;
    const int64_t position = use.tokens(sequence).begin + index_in_sequence;
    page = use.table.row(sequence)[position >> use.table.shift];
    index_in_page = use.table.slot_of(position);
  }
};

// A hash set of the tokens, by their slots, which finds two that share one. An entry is a token
// plus 1, or else 0.
struct SlotClaims {
  int* entries;
  int bits;

  JAGGED_DEVICE Fault claim(const PageUse& use, int64_t token, const Slot& slot) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t number = slot.page << use.table.shift | slot.index_in_page;
    for (uint64_t i = number * kGoldenRatio >> (64 - bits);; i = (i + 1) % (uint64_t{1} << bits)) {
      const int earlier = atomic_compare_and_swap(entries + i, 0, static_cast<int>(token + 1));
      if (earlier == 0) return {};
      const Slot other(use, earlier - 1);
      if (other.page != slot.page || other.index_in_page != slot.index_in_page) continue;
      const bool is_first = slot.sequence < other.sequence;
      return {Problem::slot_written_twice,
              {is_first ? slot.sequence : other.sequence, is_first ? other.sequence : slot.sequence,
               slot.index_in_page, slot.page}};
    }
  }
};

struct Append {
  PageCheck check;
  SlotClaims claims;
  std::array<PoolRoute, 2> routes;
};

template <class Unit>
JAGGED_KERNEL(kLoopThreads, 4)
void append_kernel(JAGGED_PARAMETER Append append) {
  if (!append.check.guard.passes()) return;
  append.check.report_faults();
  const PageUse& use = append.check.use;
  const Lengths& batch = use.newest;
  Fault clash;
  for (int64_t token = loop_thread() / kLanes; token < batch.total();
       token += loop_threads() / kLanes) {
    const Slot to(use, token);
    if (!use.table.is_page(to.page)) continue;
    JAGGED_UNROLL
    for (const PoolRoute& route : append.routes) {
      const std::byte* source = route.source + (route.starts[to.sequence] + to.index_in_sequence) *
                                                   route.token_stride.source;
      std::byte* slot = route.pool + to.page * route.page_stride +
                        to.index_in_page * route.token_stride.destination;
      for (int64_t unit = lane_index(); unit < route.token.units; unit += kLanes) {
        const Offsets at = route.token.locate(unit);
        Verbatim<Unit>().store(Verbatim<Unit>().load(source + at.source), slot + at.destination);
      }
    }
    if (lane_index() == 0 && !clash) clash = append.claims.claim(use, token, to);
  }
  report_for_warp(append.check.faults, clash);
}

}  // namespace

void check_pages(const PageUse& use, Resources& resources) {
  PageCheck check(use, resources.gpu());
  check.guard.add(use.newest, {});
  launch_loop(check_pages_kernel, use.newest.count * kLanes, resources.gpu(), check);
}

void append_kv(const AppendArgs& args, Resources& resources) {
  const auto& [keys, values] = args.copies;
  const int64_t size = element_size(keys.pool.rows.dtype);
  // One launch moves both, so both take the narrower of their units.
  auto elements = static_cast<int>(sizeof(Chunk) / size);
  for (const AppendArgs::Copy& copy : args.copies) {
    elements = route_for(copy, elements).token.unit_elements;
  }
  // At most half full.
  const auto bits = static_cast<int>(std::bit_width(uint64_t{2} * args.use.newest.token_bound + 1));
  const int64_t claim_bytes = int64_t{sizeof(int)} << bits;
  const Scratch claims(resources, claim_bytes);
  check(cudaMemsetAsync(claims.data(), 0, claim_bytes, resources.gpu().stream), "clear a table");
  Append append{{args.use, resources.gpu()},
                {claims.as<int>(), bits},
                {route_for(keys, elements), route_for(values, elements)}};
  append.check.guard.add(args.use.newest, {&keys.source, &values.source});
  const int64_t warps = std::max(args.use.newest.token_bound, args.use.newest.count);
  with_verbatim(elements * size, [&]<class Unit>(Verbatim<Unit>) {
    launch_loop(append_kernel<Unit>, warps * kLanes, resources.gpu(), append);
  });
}

}  // namespace jagged::kernels::cuda
