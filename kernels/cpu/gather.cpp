#include "kernels/interface/indexing/gather.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/prefetch.h"

namespace jagged::kernels::cpu {
namespace {

// Rows are read in no order. The hardware takes over a long one once it has seen it start.
void prefetch_row(const std::byte* row, int64_t bytes) {
  constexpr int64_t kMaxBytes = 512;
  for (int64_t at = 0; at < std::min(bytes, kMaxBytes); at += kCacheLine) {
    prefetch(address_of(row + at));
  }
}

// In elements, for an index that counts the array's elements in row-major order.
int64_t offset_of(const Strided& array, int64_t index) {
  int64_t offset = 0;
  for (int dim = array.rank - 1; dim >= 0; --dim) {
    offset += index % array.sizes[dim] * array.strides[dim];
    index /= array.sizes[dim];
  }
  return offset;
}

// A row of the source, as runs of evenly spaced elements.
struct RowRuns {
  Strided starts;
  int64_t size = 1;
  int64_t stride = 1;

  explicit RowRuns(const Strided& row) : starts(row) {
    for (; starts.rank > 0; --starts.rank) {
      const int last = starts.rank - 1;
      if (row.sizes[last] == 1) continue;
      if (size == 1) stride = row.strides[last];
      if (row.strides[last] != size * stride) break;
      size *= row.sizes[last];
    }
  }
  bool is_contiguous() const { return starts.rank == 0 && stride == 1; }
};

template <class Picks>
class Gatherer {
 public:
  Gatherer(const GatherArgs& args, const Picks& picks)
      : args_(args),
        picks_(picks),
        runs_(args.inner(args.source)),
        element_(element_size(args.source.dtype)),
        row_bytes_(runs_.starts.numel() * runs_.size * element_),
        copy_run_(convert_run(args.source.dtype, args.source.dtype)) {}

  int64_t row_bytes() const { return row_bytes_; }

  // `rows` counts the destination's, over its outer dimensions too.
  void operator()(Span rows) const {
    const int64_t count = args_.destination.sizes[args_.dim];
    const Strided outer = args_.outer(args_.source);
    for (int64_t plane = rows.begin / count; plane * count < rows.end; ++plane) {
      const Span picked{rows.begin - plane * count, rows.end - plane * count};
      gather_plane(outer.at(offset_of(outer, plane)),
                   args_.destination.data + plane * count * row_bytes_, picked.within({0, count}));
    }
  }

 private:
  void gather_plane(const std::byte* from, std::byte* to, Span picked) const {
    if (!runs_.is_contiguous()) return gather_runs(from, to, picked);
    // A call of memcpy would cost more than so small a row.
    switch (row_bytes_) {
      case 2: return gather_contiguous<2>(from, to, picked);
      case 4: return gather_contiguous<4>(from, to, picked);
      case 8: return gather_contiguous<8>(from, to, picked);
      default: return gather_contiguous<0>(from, to, picked);
    }
  }

  // kBytes is 0 for rows of any size.
  template <int64_t kBytes>
  void gather_contiguous(const std::byte* from, std::byte* to, Span picked) const {
    constexpr int64_t kRowsAhead = 4;
    const Picks picks = picks_;
    const int64_t bytes = kBytes > 0 ? kBytes : row_bytes_;
    const int64_t pitch = args_.source.strides[args_.dim] * element_;
    for (int64_t i = picked.begin; i < picked.end; ++i) {
      if (kBytes == 0 && i + kRowsAhead < picked.end) {
        prefetch_row(from + std::max<int64_t>(picks.row(i + kRowsAhead), 0) * pitch, bytes);
      }
      const int64_t row = picks.row(i);
      if (row == kFilledRow) {
        fill_row(to + i * bytes);
      } else {
        std::memcpy(to + i * bytes, from + row * pitch, bytes);
      }
    }
  }

  void gather_runs(const std::byte* from, std::byte* to, Span picked) const {
    const int64_t run_count = runs_.starts.numel();
    for (int64_t i = picked.begin; i < picked.end; ++i) {
      const int64_t row = picks_.row(i);
      if (row == kFilledRow) fill_row(to + i * row_bytes_);
      for (int64_t run = 0; row != kFilledRow && run < run_count; ++run) {
        const int64_t start = row * args_.source.strides[args_.dim] + offset_of(runs_.starts, run);
        copy_run_(from + start * element_, runs_.stride,
                  to + i * row_bytes_ + run * runs_.size * element_, 1, runs_.size);
      }
    }
  }

  void fill_row(std::byte* to) const {
    copy_run_(args_.fill_value, 0, to, 1, row_bytes_ / element_);
  }

  const GatherArgs& args_;
  const Picks& picks_;
  RowRuns runs_;
  int64_t element_;
  int64_t row_bytes_;
  ConvertRun copy_run_;
};

}  // namespace

void gather(const GatherArgs& args, Resources& resources) {
  if (args.destination.numel() == 0) return;
  const int64_t rows = args.outer(args.destination).numel() * args.destination.sizes[args.dim];
  std::visit(
      [&](const auto& picks) {
        const Gatherer gather_rows(args, picks);
        parallel_spans(resources, rows, gather_rows.row_bytes(), gather_rows);
      },
      args.picks);
}

}  // namespace jagged::kernels::cpu
