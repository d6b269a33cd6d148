// The two steps that cross lanes: transposing rows, and summing vectors.
#if defined(JAGGED_CPU_SHUFFLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_SHUFFLE_INL_H
#undef JAGGED_CPU_SHUFFLE_INL_H
#else
#define JAGGED_CPU_SHUFFLE_INL_H
#endif

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

// 128 bits of a row.
template <class T>
inline constexpr int kColumnsAtOnce = 16 / sizeof(T);

#if HWY_TARGET == HWY_SCALAR

template <class T>
HWY_INLINE void load_columns(const T* const* rows, int64_t first,
                             Vec (&columns)[kColumnsAtOnce<T>]) {
  for (int i = 0; i < kColumnsAtOnce<T>; ++i) columns[i] = load(rows[0] + first + i);
}

HWY_INLINE void store_four_sums(Vec a, Vec b, Vec c, Vec d, float* to) {
  for (const Vec x : {a, b, c, d}) store(x, to++);
}

#else

// 128 bits each of rows 0, 4, 8, ... in the vector's blocks.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const T* const* rows, int64_t first) {
  constexpr size_t kWidth = hn::MaxLanes(Tag());
  if constexpr (kWidth == 4) {
    using Lane = std::conditional_t<sizeof(T) == 2, uint16_t, float>;
    const auto* from = reinterpret_cast<const Lane*>(rows[0] + first);
    return hn::BitCast(tag, hn::LoadU(hn::Repartition<Lane, Tag>(), from));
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

// Each lane holds two 16-bit floats.
HWY_INLINE void widen_pairs(BFloat16 /*type*/, Bits pairs, Vec& first, Vec& second) {
  first = as_floats(hn::ShiftLeft<16>(pairs));
  second = as_floats(hn::And(pairs, bits(0xFFFF0000)));
}

HWY_INLINE void widen_pairs(Float16 /*type*/, Bits pairs, Vec& first, Vec& second) {
  const hn::Repartition<uint16_t, Floats> tag;
  const auto both = hn::BitCast(tag, pairs);
  first = widen(hn::LowerHalf(kHalfBits, hn::ConcatEven(tag, both, both)));
  second = widen(hn::LowerHalf(kHalfBits, hn::ConcatOdd(tag, both, both)));
}

// Lane r of columns[c] becomes rows[r][first + c].
template <class T>
HWY_INLINE void load_columns(const T* const* rows, int64_t first,
                             Vec (&columns)[kColumnsAtOnce<T>]) {
  const Vec a = load_blocks(kFloats, rows, first);
  const Vec b = load_blocks(kFloats, rows + 1, first);
  const Vec c = load_blocks(kFloats, rows + 2, first);
  const Vec d = load_blocks(kFloats, rows + 3, first);
  const Vec words[] = {
      zip_low(zip_low(a, c), zip_low(b, d)), zip_high(zip_low(a, c), zip_low(b, d)),
      zip_low(zip_high(a, c), zip_high(b, d)), zip_high(zip_high(a, c), zip_high(b, d))};
  unrolled<4>([&](int i) JAGGED_INLINE {
    if constexpr (sizeof(T) == 2) {
      widen_pairs(T{}, hn::BitCast(kBits, words[i]), columns[2 * i], columns[2 * i + 1]);
    } else {
      columns[i] = words[i];
    }
  });
}

// Writes the sum of each vector's lanes.
HWY_INLINE void store_four_sums(Vec a, Vec b, Vec c, Vec d, float* to) {
  const Vec ac = hn::Add(zip_low(a, c), zip_high(a, c));
  const Vec bd = hn::Add(zip_low(b, d), zip_high(b, d));
  store_block_sum(kFloats, hn::Add(zip_low(ac, bd), zip_high(ac, bd)), to);
}

#endif

// to[i] = scale times element `first + i` of a vector's worth of rows.
template <class T>
HWY_INLINE void transpose_scaled(const T* const* rows, int64_t first, int64_t size, Vec scale,
                                 Rows<float> to) {
  for (int64_t i = 0; i < size; i += kColumnsAtOnce<T>) {
    Vec columns[kColumnsAtOnce<T>];
    load_columns(rows, first + i, columns);
    unrolled<kColumnsAtOnce<T>>(
        [&](int c) JAGGED_INLINE { store(hn::Mul(columns[c], scale), to[i + c]); });
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
