// The two steps that cross lanes: transposing rows, and summing vectors.
#if defined(JAGGED_CPU_SHUFFLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_SHUFFLE_INL_H
#undef JAGGED_CPU_SHUFFLE_INL_H
#else
#define JAGGED_CPU_SHUFFLE_INL_H
#endif

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void load_four_columns(const float* const* rows, int64_t first, Vec (&columns)[4]) {
  for (int i = 0; i < 4; ++i) columns[i] = load(rows[0] + first + i);
}

HWY_INLINE void store_four_sums(Vec a, Vec b, Vec c, Vec d, float* to) {
  for (const Vec x : {a, b, c, d}) store(x, to++);
}

#else

// Four floats each of rows 0, 4, 8, ... in the vector's 128-bit blocks.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* const* rows, int64_t first) {
  constexpr size_t kWidth = hn::MaxLanes(Tag());
  if constexpr (kWidth == 4) {
    return hn::LoadU(tag, rows[0] + first);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, rows + kWidth / 2, first),
                       load_blocks(half, rows, first));
  }
}

template <class Tag>
HWY_INLINE void store_block_sum(Tag tag, hn::Vec<Tag> x, float* to) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(x, tag, to);
  } else {
    const hn::Half<Tag> half;
    store_block_sum(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)), to);
  }
}

// Within each block: a0 b0 a1 b1, and a2 b2 a3 b3.
HWY_INLINE Vec zip_low(Vec a, Vec b) { return hn::InterleaveLower(kFloats, a, b); }
HWY_INLINE Vec zip_high(Vec a, Vec b) { return hn::InterleaveUpper(kFloats, a, b); }

// Lane r of columns[c] becomes rows[r][first + c].
HWY_INLINE void load_four_columns(const float* const* rows, int64_t first, Vec (&columns)[4]) {
  const Vec a = load_blocks(kFloats, rows, first);
  const Vec b = load_blocks(kFloats, rows + 1, first);
  const Vec c = load_blocks(kFloats, rows + 2, first);
  const Vec d = load_blocks(kFloats, rows + 3, first);
  columns[0] = zip_low(zip_low(a, c), zip_low(b, d));
  columns[1] = zip_high(zip_low(a, c), zip_low(b, d));
  columns[2] = zip_low(zip_high(a, c), zip_high(b, d));
  columns[3] = zip_high(zip_high(a, c), zip_high(b, d));
}

// Writes the sum of each vector's lanes.
HWY_INLINE void store_four_sums(Vec a, Vec b, Vec c, Vec d, float* to) {
  const Vec ac = hn::Add(zip_low(a, c), zip_high(a, c));
  const Vec bd = hn::Add(zip_low(b, d), zip_high(b, d));
  store_block_sum(kFloats, hn::Add(zip_low(ac, bd), zip_high(ac, bd)), to);
}

#endif

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
