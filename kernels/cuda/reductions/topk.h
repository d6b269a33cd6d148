#pragma once

#include "kernels/cuda/reductions/teams.h"
#include "kernels/interface/reductions/ranking.h"
#include "kernels/interface/reductions/reductions.h"

// What the steps of topk share.
namespace jagged::kernels::cuda {

// One column of one segment.
struct TopKColumn {
  const TopKArgs& args;
  int64_t segment;
  int64_t column;

  JAGGED_DEVICE Ranked ranked(int64_t row) const {
    const Segments& x = args.x;
    const int64_t offset = x.offset(segment, row) + column;
    return visit_accumulator(x.dtype, [&]<class Number>(Number) {
      return Ranked::of(load_number<Number>(x.data, x.dtype, offset), row, args.largest);
    });
  }
  JAGGED_DEVICE void write(int64_t rank, int64_t row) const {
    args.indices[args.result_offset(segment, rank) + column] = row;
    ComputeDTypes::visit(args.x.dtype, [&]<class T>(T) {
      reinterpret_cast<T*>(args.values)[args.result_offset(segment, rank) + column] =
          reinterpret_cast<const T*>(args.x.data)[args.x.offset(segment, row) + column];
    });
  }
};

inline constexpr int kEntryBytes = sizeof(Ranked);

// A run is the best k of some adjacent chunks of a column, sorted. It lies in those chunks' slots.
struct TopKJob {
  // With a warp for each chunk of each column.
  Teams teams;
  TopKArgs args;
  // [slots, width, slot_entries]
  Ranked* runs = nullptr;

  constexpr int64_t slot_entries() const {
    return args.k < teams.chunking.rows ? args.k : teams.chunking.rows;
  }
  constexpr int64_t run_bytes() const { return teams.partials() * slot_entries() * kEntryBytes; }
  constexpr int64_t items() const { return teams.chunks() * teams.strips(); }

  // From `runs`, for the run that starts at that chunk.
  JAGGED_DEVICE int64_t offset_of(const Share& share, int64_t chunk, int64_t rank) const {
    const int64_t later = rank < slot_entries() ? 0 : rank / slot_entries();
    return teams.partial(share, chunk + later) * slot_entries() + (rank - later * slot_entries());
  }
  // Hands on one of a chunk's best.
  JAGGED_DEVICE void keep(const Share& share, int64_t rank, const Ranked& entry) const {
    if (share.is_whole())
      return TopKColumn{args, share.segment, share.column}.write(rank, entry.row);
    runs[offset_of(share, share.chunk, rank)] = entry;
  }
  // Calls body(share) for each chunk that has rows, on all threads of a block together.
  template <class Body>
  JAGGED_DEVICE void for_each_chunk(const Body& body) const {
    if (!teams.guard.passes()) return;
    for (int64_t item = block_index(); item < items(); item += block_count()) {
      const Share share = teams.locate(item, 0);
      if (!share.rows.empty()) body(share);
    }
  }
};

// The two ways to make each chunk's run. The first reads faster, and the second finishes sooner.
inline constexpr int64_t kLongestList = 256;
void select_in_lists(const TopKJob& job, const Gpu& gpu);
inline constexpr int64_t kSortedRows = 1024;
void sort_chunks(const TopKJob& job, const Gpu& gpu);

}  // namespace jagged::kernels::cuda
