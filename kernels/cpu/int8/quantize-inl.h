// A token's features, as the int8 tiles read them.
#if defined(JAGGED_CPU_INT8_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_INT8_QUANTIZE_INL_H
#undef JAGGED_CPU_INT8_QUANTIZE_INL_H
#else
#define JAGGED_CPU_INT8_QUANTIZE_INL_H
#endif

#include <limits>

#include "kernels/cpu/int8/tile.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kGroupVectors = kGroupSize / kLanes;

// Lane i gets lane i ^ kDistance.
template <int kDistance, class V>
HWY_INLINE V partners(V x) {
  if constexpr (kDistance == 1) {
    return Shuffle2301(x);
  } else if constexpr (kDistance == 2) {
    return Shuffle1032(x);
  } else if constexpr (kDistance == 4) {
    return SwapAdjacentBlocks(x);
  } else {
    return ConcatLowerUpper(kFloats, x, x);
  }
}

// The fast Walsh-Hadamard transform, from this distance between partners on.
template <int kDistance = 1>
HWY_INLINE void rotate_group(Vec (&group)[kGroupVectors]) {
  if constexpr (kDistance < kLanes) {
    const auto is_second = hn::TestBit(hn::Iota(kBits, 0), bits(kDistance));
    const Vec signs = hn::IfThenElse(hn::RebindMask(kFloats, is_second), splat(-1), splat(1));
    unrolled<kGroupVectors>([&](int v) JAGGED_INLINE {
      group[v] = hn::MulAdd(group[v], signs, partners<kDistance>(group[v]));
    });
  } else {
    constexpr int kApart = kDistance / kLanes;
    unrolled<kGroupVectors / 2>([&](int pair) JAGGED_INLINE {
      const int v = pair + pair / kApart * kApart;
      const Vec first = group[v];
      group[v] = hn::Add(first, group[v + kApart]);
      group[v + kApart] = hn::Sub(first, group[v + kApart]);
    });
  }
  if constexpr (kDistance < kGroupSize / 2) rotate_group<2 * kDistance>(group);
}

HWY_INLINE void quantize_group(Vec (&group)[kGroupVectors], QuantizedGroup& to) {
  // Its reciprocal is finite.
  constexpr float kMinRange = 0x1p-120F;
  constexpr hn::Rebind<int8_t, Floats> kBytes;
  Vec range = splat(0);
  unrolled<kGroupVectors>([&](int v) JAGGED_INLINE { range = hn::Max(range, hn::Abs(group[v])); });
  range = hn::MaxOfLanes(kFloats, range);
  // The rotation carries a NaN or an infinity to every element, so one element tells.
  const bool is_finite = hn::AllTrue(kFloats, hn::IsFinite(group[0]));
  if (HWY_UNLIKELY(!is_finite)) {
    to = {.q = {}, .scale = std::numeric_limits<float>::quiet_NaN(), .token_scale = 0, .start = 0};
    return;
  }
  const Vec usable = hn::Max(range, splat(kMinRange));
  const Vec factor = hn::Div(splat(kLargestActivation), usable);
  auto total = hn::Zero(kInts);
  unrolled<kGroupVectors>([&](int v) JAGGED_INLINE {
    const auto q = hn::NearestInt(hn::Mul(group[v], factor));
    total = hn::Add(total, q);
    hn::StoreU(hn::DemoteTo(kBytes, q), kBytes, to.q + v * kLanes);
  });
  // Zeros get no tiny scale, since subnormal factors are slow.
  to.scale = hn::GetLane(range) > 0 ? hn::GetLane(usable) * (1.0F / kLargestActivation) : 0;
  to.start = -kWeightOffset * hn::GetLane(hn::SumOfLanes(kInts, total));
}

template <class T>
HWY_INLINE void quantize_row(const T* from, int64_t stride, int64_t depth, QuantizedGroup* to) {
  float largest = 0;
  for (int64_t k = 0; k < depth; k += kGroupSize) {
    const T* own = from + k * stride;
    T gathered[kGroupSize];
    if (stride != 1 || depth - k < kGroupSize) {
      for (int64_t i = 0; i < kGroupSize; ++i) gathered[i] = k + i < depth ? own[i * stride] : T{};
      own = gathered;
    }
    // Dividing first keeps the sums finite.
    Vec group[kGroupVectors];
    unrolled<kGroupVectors>([&](int v) JAGGED_INLINE {
      group[v] = hn::Mul(load(own + v * kLanes), splat(1.0F / kGroupSize));
    });
    rotate_group(group);
    quantize_group(group, to[k / kGroupSize]);
    largest = std::max(largest, to[k / kGroupSize].scale);
  }
  const float token_scale = largest > 0 ? largest : 1;
  for (int64_t group = 0; group * kGroupSize < depth; ++group) {
    to[group].scale /= token_scale;
    to[group].token_scale = token_scale;
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
