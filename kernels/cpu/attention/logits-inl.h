// What the options do to scores before the softmax. Each takes a column: one vector of rows on
// `count` keys. Positions count from the first of those keys, so that any that matters is small
// enough to be an exact float.
#if defined(JAGGED_CPU_ATTENTION_LOGITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_ATTENTION_LOGITS_INL_H
#undef JAGGED_CPU_ATTENTION_LOGITS_INL_H
#else
#define JAGGED_CPU_ATTENTION_LOGITS_INL_H
#endif

#include <cmath>

#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

inline void cap_scores(double softcap, Rows<float> column, int64_t count) {
  const Vec limit = splat(static_cast<float>(softcap * kLog2E));
  const Vec inverse = splat(static_cast<float>(1 / (softcap * kLog2E)));
  for (int64_t key = 0; key < count; ++key) {
    store(hn::Mul(limit, tanh(hn::Mul(load(column[key]), inverse))), column[key]);
  }
}

HWY_INLINE void add_alibi_bias(Vec slope, Vec position, Rows<float> column, int64_t count) {
  for (int64_t key = 0; key < count; ++key) {
    const Vec distance = hn::Abs(hn::Sub(position, splat(static_cast<float>(key))));
    store(hn::NegMulAdd(slope, distance, load(column[key])), column[key]);
  }
}

enum class Beyond : uint8_t { left, right };

template <Beyond kSide>
HWY_INLINE void hide_keys(Vec edge, Rows<float> column, int64_t count) {
  Vec index = splat(0);
  for (int64_t key = 0; key < count; ++key, index = hn::Add(index, splat(1))) {
    const auto hidden = kSide == Beyond::left ? hn::Lt(index, edge) : hn::Gt(index, edge);
    store(hn::IfThenElse(hidden, splat(-INFINITY), load(column[key])), column[key]);
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
