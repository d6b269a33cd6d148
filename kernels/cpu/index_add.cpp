#include "kernels/interface/indexing/index_add.h"

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/index_add.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

void add_columns(const IndexAddArgs& args, int64_t plane, Span columns) {
  for (int64_t i = 0; i < args.ids.count; ++i) {
    const float* from = args.source_row(plane, i);
    float* to = args.sum_row(plane, args.ids.row(i));
    int64_t k = columns.begin;
    for (; k + kLanes <= columns.end; k += kLanes)
      store(hn::Add(load(to + k), load(from + k)), to + k);
    for (; k < columns.end; ++k) to[k] += from[k];
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(add_columns);

// Threads share out planes and columns, so that no two meet however the ids repeat.
void index_add(const IndexAddArgs& args, Resources& resources) {
  constexpr int64_t kSlab = 256;
  const int64_t slabs = (args.width + kSlab - 1) / kSlab;
  const int64_t bytes = args.ids.count * std::min(args.width, kSlab) * int64_t{sizeof(float)};
  parallel_spans(resources, args.planes * slabs, bytes, [&](Span pieces) {
    for (int64_t piece = pieces.begin; piece < pieces.end;) {
      const int64_t plane = piece / slabs;
      const int64_t end = std::min(pieces.end, (plane + 1) * slabs);
      const Span columns{piece % slabs * kSlab, (end - plane * slabs) * kSlab};
      HWY_DYNAMIC_DISPATCH(add_columns)(args, plane, columns.within({0, args.width}));
      piece = end;
    }
  });
}

}  // namespace jagged::kernels::cpu
#endif
