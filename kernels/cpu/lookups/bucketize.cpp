#include <algorithm>

#include "kernels/cpu/parallel.h"
#include "kernels/interface/indexing/bucketize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lookups/bucketize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

// Binary searches without branches. Many take each step together, so that their loads overlap.
template <class T>
void search(const BucketizeArgs& args, Span elements) {
  constexpr int64_t kTogether = 64;
  const hn::ScalableTag<T> tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  using Position = hn::TFromD<decltype(integers)>;
  const auto* boundaries = reinterpret_cast<const T*>(args.boundaries.data);
  for (int64_t first = elements.begin; first < elements.end; first += kTogether) {
    const int64_t count = std::min(kTogether, elements.end - first);
    T x[kTogether] = {};
    Position passed[kTogether] = {};
    std::copy_n(reinterpret_cast<const T*>(args.x.data) + first, count, x);
    for (int64_t left = args.boundaries.sizes[0]; left > 0; left /= 2) {
      const int64_t step = left - left / 2;
      for (size_t i = 0; i < kTogether; i += hn::Lanes(tag)) {
        const auto own = hn::LoadU(tag, x + i);
        const auto position = hn::LoadU(integers, passed + i);
        const auto boundary = hn::GatherIndex(tag, boundaries + step - 1, position);
        auto stays = hn::Gt(boundary, own);
        if (!args.right) stays = hn::Or(stays, hn::Eq(boundary, own));
        const auto move = hn::IfThenZeroElse(hn::RebindMask(integers, stays),
                                             hn::Set(integers, static_cast<Position>(step)));
        hn::StoreU(hn::Add(position, move), integers, passed + i);
      }
    }
    std::copy_n(passed, count, args.result + first);
  }
}

}  // namespace

void find_buckets(const BucketizeArgs& args, Span elements) {
  args.x.dtype == DType::float32 ? search<float>(args, elements) : search<int64_t>(args, elements);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(find_buckets);

void bucketize(const BucketizeArgs& args, Resources& resources) {
  // A search takes about as long as moving this much.
  constexpr int64_t kBytesEach = 64;
  parallel_spans(resources, args.x.sizes[0], kBytesEach, [&](Span elements) {
    HWY_DYNAMIC_DISPATCH(find_buckets)(args, elements);
  });
}

}  // namespace jagged::kernels::cpu
#endif
