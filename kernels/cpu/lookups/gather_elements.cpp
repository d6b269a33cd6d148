#include <algorithm>
#include <atomic>
#include <cstring>

#include "kernels/cpu/parallel.h"
#include "kernels/interface/indexing/gather_elements.h"

namespace jagged::kernels::cpu {
namespace {

// Calls body(segment, rows) for the part of each segment that lies in these packed rows.
template <class Body>
void for_each_part(const Segments& x, Span packed, const Body& body) {
  const int64_t* offsets = x.batch.packed_offsets;
  int64_t segment = x.kind == Segments::Kind::dense
                        ? packed.begin / x.length
                        : std::upper_bound(offsets, offsets + x.count, packed.begin) - offsets - 1;
  for (; x.rows_before(segment) < packed.end; ++segment) {
    const int64_t first = x.rows_before(segment);
    body(segment, Span{packed.begin - first, packed.end - first}.within({0, x.length_of(segment)}));
  }
}

// Gives false at an index that is out of range. Vector gathers are no faster than these loads.
template <int64_t kBytes, class Index>
bool copy_chosen(const GatherElementsArgs& args, int64_t segment, Span rows) {
  const int64_t width = args.index.width;
  const auto length = static_cast<uint64_t>(args.x.length_of(segment));
  if (length == 0) return rows.empty();
  const std::byte* from = args.x.data + args.x.offset(segment, 0) * kBytes;
  const Index* index =
      reinterpret_cast<const Index*>(args.index.data) + args.index.offset(segment, 0);
  std::byte* to = args.result + args.index.rows_before(segment) * width * kBytes;
  for (int64_t i = rows.begin * width, column = 0; i < rows.end * width; ++i) {
    if (static_cast<uint64_t>(index[i]) >= length) return false;
    std::memcpy(to + i * kBytes, from + (index[i] * width + column) * kBytes, kBytes);
    if (++column == width) column = 0;
  }
  return true;
}

}  // namespace

void gather_elements(const GatherElementsArgs& args, Resources& resources) {
  const Segments& index = args.index;
  if (index.row_bound() == 0 || index.width == 0) return;
  const auto copy = visit_dtype(args.x.dtype, [&]<class T>(T) {
    return index.dtype == DType::int64 ? copy_chosen<sizeof(T), int64_t>
                                       : copy_chosen<sizeof(T), int32_t>;
  });
  std::atomic<bool> is_bad = false;
  parallel_spans(resources, index.rows_before(index.count), index.width * 16, [&](Span packed) {
    for_each_part(index, packed, [&](int64_t segment, Span rows) {
      if (!copy(args, segment, rows)) is_bad = true;
    });
  });
  // In order, so that the message does not depend on the threads.
  if (is_bad) reference::gather_elements(args, resources);
}

}  // namespace jagged::kernels::cpu
