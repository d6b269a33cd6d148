#include "kernels/cpu/attention/merge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "kernels/cpu/parallel.h"
#include "kernels/interface/attention/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/merge.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

void merge_head(const Merge& merge, int64_t token, int64_t head) {
  const int64_t size = merge.value_size;
  const bool are_chunks = merge.parts[0].is_chunk();
  float max = -INFINITY;
  for (const SequenceOutput& part : merge.parts)
    max = std::max(max, *part.lse.at<float>(token, head));

  HWY_ALIGN float sums[kMaxHeadSize];
  std::fill_n(sums, whole_vectors(size), 0.0F);
  float denominator = 0;
  for (const SequenceOutput& part : merge.parts) {
    const float* lse = part.lse.at<float>(token, head);
    if (are_chunks ? lse[1] == 0 : *lse == -INFINITY) continue;
    const float weight = are_chunks ? std::exp2(*lse - max) * lse[1] : std::exp(*lse - max);
    denominator += weight;
    visit_float_dtype(part.values.dtype, [&]<class T>(T) HWY_ATTR {
      const T* row = part.values.at<T>(token, head);
      const int64_t stride = part.values.feature_stride;
      for (int64_t i = 0; i < size; i += kLanes) {
        const Vec x = load_some(row + i * stride, stride, size - i);
        store(hn::MulAdd(splat(weight), x, load(sums + i)), sums + i);
      }
    });
  }

  const SequenceHeads& to = merge.merged.values;
  const SequenceHeads& lse = merge.merged.lse;
  visit_float_dtype(to.dtype, [&]<class T>(T) HWY_ATTR {
    write_row(sums, denominator == 0 ? 0 : 1 / denominator, size, to.at<T>(token, head),
              to.feature_stride);
  });
  if (lse.data == nullptr) return;
  *lse.at<float>(token, head) =
      static_cast<float>(max * (are_chunks ? std::numbers::ln2 : 1) + std::log(denominator));
}

}  // namespace

void merge_tokens(const Merge& merge, Span tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    for (int64_t head = 0; head < merge.heads; ++head) merge_head(merge, token, head);
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(merge_tokens);

void merge_tokens(const Merge& merge, Span tokens) {
  HWY_DYNAMIC_DISPATCH(merge_tokens)(merge, tokens);
}

void merge_attention(const MergeAttentionArgs& args, Resources& resources) {
  const int64_t heads = args.merged.values.rows.sizes[1];
  const int64_t size = args.merged.values.rows.sizes[2];
  if (heads == 0) return;
  parallel_tokens(
      resources, args.lengths, 3 * heads * size * element_size(DType::float32),
      [&](int64_t sequence, Span tokens) {
        const std::array<SequenceOutput, 2> parts = {{{args.a, sequence}, {args.b, sequence}}};
        merge_tokens({parts, {args.merged, sequence}, heads, size}, tokens);
      });
}

}  // namespace jagged::kernels::cpu
#endif
