#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/reductions/pieces.h"
#include "kernels/cpu/reductions/shortlist.h"
#include "kernels/interface/reductions/reductions.h"
#include "kernels/interface/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reductions/topk.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reductions/top_columns-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// A column is read in blocks of this many rows, which are passed over if none beats the bar.
constexpr int64_t kBlock = 32;

// False only if no element of a whole block is better than `bar`.
template <class T>
HWY_INLINE bool may_beat(const T* block, T bar, bool largest) {
  const hn::ScalableTag<T> tag;
  const auto bars = hn::Set(tag, bar);
  auto all_lose = hn::FirstN(tag, hn::Lanes(tag));
  for (size_t i = 0; i < kBlock; i += hn::Lanes(tag)) {
    const auto next = hn::LoadU(tag, block + i);
    const auto is_worse = largest ? hn::Lt(next, bars) : hn::Gt(next, bars);
    all_lose = hn::And(all_lose, hn::Or(is_worse, hn::Eq(next, bars)));
  }
  return !hn::AllTrue(tag, all_lose);
}

template <class T>
class Selection {
 public:
  Selection(const TopKArgs& args, const PiecePlan& plan)
      : args_(args),
        plan_(plan),
        to_number_(convert_run(args.x.dtype, dtype_of<T>)),
        room_(Shortlist::room_for(args.k)),
        lists_(plan.resources(), plan.workers() * room_ * kRankedSize),
        partials_(plan.resources(), plan.partials() * args.k * kRankedSize),
        entries_each_(suits_lanes()
                          ? whole_vectors(std::min(args.x.width, kMaxColumns)) / kLanes * args.k
                          : 0),
        entries_(plan.resources(),
                 plan.workers() * entries_each_ * static_cast<int64_t>(sizeof(Entry))) {}

  void run() const {
    plan_.run([&](Pieces piece, int worker) HWY_ATTR {
      while (piece.next()) {
        if constexpr (std::same_as<T, float>) {
          if (suits_lanes() && piece.columns >= kLanes) {
            visit_float_dtype(args_.x.dtype, [&]<class Stored>(Stored) HWY_ATTR {
              select_across<Stored>(piece, worker);
            });
            continue;
          }
        }
        for (int64_t column = 0; column < piece.columns; ++column) select(piece, column, worker);
      }
    });
    plan_.for_each_split([&](const Piece& piece, int worker) HWY_ATTR {
      for (int64_t column = 0; column < piece.columns; ++column) merge(piece, column, worker);
    });
  }

 private:
  static constexpr int64_t kRankedSize = sizeof(Ranked);

  const std::byte* element(const Piece& piece, int64_t row, int64_t column) const {
    const int64_t offset = args_.x.offset(piece.segment, row) + piece.first_column + column;
    return args_.x.data + offset * element_size(args_.x.dtype);
  }
  // Contiguous elements: in place if they are so, and else in `buffer`.
  const T* read(const Piece& piece, int64_t row, int64_t column, int64_t count, T* buffer) const {
    const std::byte* from = element(piece, row, column);
    if (args_.x.dtype == dtype_of<T> && (args_.x.width == 1 || count == 1)) {
      return reinterpret_cast<const T*>(from);
    }
    to_number_(from, args_.x.width, reinterpret_cast<std::byte*>(buffer), 1, count);
    return buffer;
  }
  Shortlist shortlist(int worker) const { return {lists_.as<Ranked>() + worker * room_, args_.k}; }
  Ranked* partial(const Piece& piece, int64_t chunk, int64_t column) const {
    return partials_.as<Ranked>() + (plan_.partial(piece, chunk) + column) * args_.k;
  }

  void select(const Piece& piece, int64_t column, int worker) const {
    Shortlist list = shortlist(worker);
    T buffer[kBlock];
    T bar = 0;
    const int64_t end = piece.first_row + piece.rows;
    for (int64_t row = piece.first_row; row < end; row += kBlock) {
      const int64_t count = std::min(kBlock, end - row);
      const T* block = read(piece, row, column, count, buffer);
      if (count == kBlock && list.bar().is_element() && !may_beat(block, bar, args_.largest)) {
        continue;
      }
      for (int64_t i = 0; i < count; ++i) list.offer(Ranked::of(block[i], row + i, args_.largest));
      if (list.bar().is_element()) bar = *read(piece, list.bar().row, column, 1, buffer);
    }
    const std::span<const Ranked> best = list.sorted();
    if (piece.is_whole()) return write(piece, column, best);
    Ranked* kept = partial(piece, piece.chunk, column);
    std::fill(std::copy(best.begin(), best.end(), kept), kept + args_.k, Ranked{});
  }

  bool suits_lanes() const {
    return std::same_as<T, float> && args_.x.width >= std::max<int64_t>(kLanes, 2) &&
           args_.k <= LaneLists::kLargestK;
  }

  // All of a piece's columns, a block of rows at a time, so that it is read in the order of memory.
  template <class Stored>
  HWY_NOINLINE void select_across(const Piece& piece, int worker) const {
    const int64_t width = args_.x.width;
    const auto* x = reinterpret_cast<const Stored*>(element(piece, piece.first_row, 0));
    const auto for_each_vector = [&](const auto& body) JAGGED_INLINE {
      Entry* entries = entries_.as<Entry>() + worker * entries_each_;
      for (int64_t column = 0; column < piece.columns; column += kLanes, entries += args_.k) {
        // The last may overlap the one before it.
        body(std::min(column, piece.columns - kLanes), LaneLists(entries, args_.k, args_.largest));
      }
    };
    for (int64_t row = 0; row < piece.rows; row += LaneLists::kBlockRows) {
      const int64_t count = std::min(LaneLists::kBlockRows, piece.rows - row);
      const uintptr_t next = address_of(x) + (row + count) * width * sizeof(Stored);
      for_each_vector([&](int64_t column, const LaneLists& lists) JAGGED_INLINE {
        lists.offer(x + column, width, row, count, next + column * count * sizeof(Stored));
      });
    }
    for (int64_t rank = 0; rank < (piece.is_whole() ? std::min(args_.k, piece.rows) : args_.k);
         ++rank) {
      for_each_vector([&](int64_t column, const LaneLists& lists) JAGGED_INLINE {
        piece.is_whole() ? write_lanes(piece, x, column, rank, lists)
                         : keep_lanes(piece, column, rank, lists);
      });
    }
  }

  template <class Stored>
  HWY_INLINE void write_lanes(const Piece& piece, const Stored* x, int64_t column, int64_t rank,
                              const LaneLists& lists) const {
    const int64_t offset = args_.result_offset(piece.segment, rank) + piece.first_column + column;
    const int32_t* rows = lists.rows(rank);
    std::copy_n(rows, kLanes, args_.indices + offset);
    auto* values = reinterpret_cast<Stored*>(args_.values) + offset;
    if (lists.write(rank, values)) return;
    for (int64_t i = 0; i < kLanes; ++i) values[i] = x[rows[i] * args_.x.width + column + i];
  }

  void keep_lanes(const Piece& piece, int64_t column, int64_t rank, const LaneLists& lists) const {
    for (int64_t i = 0; i < kLanes; ++i) {
      Ranked& kept = partial(piece, piece.chunk, column + i)[rank] = {};
      if (rank >= piece.rows) continue;
      const int64_t row = piece.first_row + lists.rows(rank)[i];
      T buffer = 0;
      kept = Ranked::of(*read(piece, row, column + i, 1, &buffer), row, args_.largest);
    }
  }

  void merge(const Piece& piece, int64_t column, int worker) const {
    Shortlist list = shortlist(worker);
    for (int64_t chunk = 0; chunk < plan_.chunking().chunks(piece.length); ++chunk) {
      for (const Ranked& kept : std::span(partial(piece, chunk, column), args_.k)) list.offer(kept);
    }
    write(piece, column, list.sorted());
  }

  void write(const Piece& piece, int64_t column, std::span<const Ranked> best) const {
    const int64_t size = element_size(args_.x.dtype);
    int64_t offset = args_.result_offset(piece.segment, 0) + piece.first_column + column;
    for (const Ranked& ranked : best) {
      args_.indices[offset] = ranked.row;
      std::memcpy(args_.values + offset * size, element(piece, ranked.row, column), size);
      offset += args_.x.width;
    }
  }

  const TopKArgs& args_;
  const PiecePlan& plan_;
  ConvertRun to_number_;
  int64_t room_;
  Scratch lists_;
  Scratch partials_;
  // For each worker.
  int64_t entries_each_;
  Scratch entries_;
};

}  // namespace

void select_in_segments(const TopKArgs& args, Resources& resources) {
  // A chunk is long beside the k entries that it leaves.
  constexpr int64_t kChunkElements = 128 << 10;
  constexpr int64_t kRowsPerEntry = 64;
  const Chunking chunking{std::max(chunks_of(kChunkElements, args.x).rows, kRowsPerEntry * args.k)};
  const PiecePlan plan(args.x, chunking, resources);
  visit_accumulator(args.x.dtype, [&]<class T>(T) HWY_ATTR { Selection<T>(args, plan).run(); });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(select_in_segments);

void topk(const TopKArgs& args, Resources& resources) {
  if (args.k == 0 || args.x.count == 0 || args.x.width == 0) return;
  HWY_DYNAMIC_DISPATCH(select_in_segments)(args, resources);
}

}  // namespace jagged::kernels::cpu
#endif
