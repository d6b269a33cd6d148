// Vectors of floats, and how they move to and from memory of each float dtype. Included once per
// SIMD target.
#if defined(JAGGED_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_VECTOR_INL_H
#undef JAGGED_CPU_VECTOR_INL_H
#else
#define JAGGED_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "jagged/dtype.h"

// For the lambdas of inner loops: vectors stay in registers only if every level is inlined.
// Instrumenting all those copies would take the sanitizer's build many minutes.
#ifdef __SANITIZE_ADDRESS__
#define JAGGED_INLINE HWY_ATTR __attribute__((noinline))
#else
#define JAGGED_INLINE HWY_ATTR __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr hn::Rebind<uint32_t, Floats> kBits;
inline constexpr hn::Rebind<int32_t, Floats> kInts;
inline constexpr hn::Rebind<uint16_t, Floats> kHalfBits;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

constexpr int64_t whole_vectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// Calls body(0) to body(kCount - 1), with no loop left at run time.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i) body(i);
}

HWY_INLINE Vec splat(float x) { return hn::Set(kFloats, x); }

// Highway's maths converts its argument to an integer, which its scalar code may not do with NaN.
HWY_INLINE Vec without_nan(Vec x) { return hn::IfThenZeroElse(hn::IsNaN(x), x); }
HWY_INLINE Vec keep_nan(Vec x, Vec result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

HWY_INLINE Vec load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vec x, float* to) { hn::StoreU(x, kFloats, to); }

// For a vector that several multiply-adds use. GCC would load it again for each.
HWY_INLINE Vec in_register(Vec x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw));
#endif
  return x;
}

using Bits = hn::Vec<decltype(kBits)>;

HWY_INLINE Bits bits(uint32_t x) { return hn::Set(kBits, x); }

using Halves = hn::Vec<decltype(kHalfBits)>;

HWY_INLINE Halves load_halves(const void* from) {
  return hn::LoadU(kHalfBits, static_cast<const uint16_t*>(from));
}

HWY_INLINE void store_halves(Vec low_bits, void* to) {
  hn::StoreU(hn::DemoteTo(kHalfBits, hn::BitCast(kInts, low_bits)), kHalfBits,
             static_cast<uint16_t*>(to));
}

HWY_INLINE Vec as_floats(Bits x) { return hn::BitCast(kFloats, x); }

// Rounds the bits above the low kDropped to nearest even. Those low bits then hold anything.
template <int kDropped>
HWY_INLINE Bits round_above(Bits x) {
  const Bits odd = hn::And(hn::ShiftRight<kDropped>(x), bits(1));
  return hn::Add(x, hn::Add(odd, bits((1U << (kDropped - 1)) - 1)));
}

template <int kDropped>
HWY_INLINE Bits round_off(Bits x) {
  return hn::ShiftRight<kDropped>(round_above<kDropped>(x));
}

HWY_INLINE Vec load(const BFloat16* from) {
  return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kBits, load_halves(from))));
}

// Highway's own demotion truncates.
HWY_INLINE void store(Vec x, BFloat16* to) {
  const Vec rounded = as_floats(round_off<16>(hn::BitCast(kBits, x)));
  store_halves(hn::IfThenElse(hn::IsNaN(x), as_floats(bits(0x7FC0)), rounded), to);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

inline constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;

HWY_INLINE Vec widen(Halves x) { return hn::PromoteTo(kFloats, hn::BitCast(kHalves, x)); }

HWY_INLINE void store(Vec x, Float16* to) {
  hn::StoreU(hn::DemoteTo(kHalves, x), kHalves, reinterpret_cast<hwy::float16_t*>(to));
}

#else  // Where Highway emulates float16, it loses infinities and NaN, and truncates.

inline constexpr uint32_t kExponentShift = (127 - 15) << 23;
inline constexpr float kSmallestNormalHalf = 0x1p-14F;

HWY_INLINE Vec widen(Halves halves) {
  const Bits half = hn::PromoteTo(kBits, halves);
  const Bits magnitude = hn::And(half, bits(0x7FFF));
  const Bits shifted = hn::Add(hn::ShiftLeft<13>(magnitude), bits(kExponentShift));
  Vec x = as_floats(shifted);
  const Vec subnormal =
      hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kInts, magnitude)), splat(0x1p-24F));
  const Vec not_finite = as_floats(hn::Add(shifted, bits(kExponentShift)));
  x = hn::IfThenElse(hn::Lt(x, splat(kSmallestNormalHalf)), subnormal, x);
  x = hn::IfThenElse(hn::Ge(x, splat(65536)), not_finite, x);
  return hn::Or(x, as_floats(hn::ShiftLeft<16>(hn::Xor(half, magnitude))));
}

HWY_INLINE void store(Vec x, Float16* to) {
  const Vec magnitude = hn::Abs(x);
  Vec half = as_floats(round_off<13>(hn::Sub(hn::BitCast(kBits, magnitude), bits(kExponentShift))));
  // Beside 0.5, a float's last place is 2^-24, which is a subnormal half's: the sum rounds for us.
  const Vec subnormal = hn::Xor(hn::Add(magnitude, splat(0.5F)), splat(0.5F));
  half = hn::IfThenElse(hn::Lt(magnitude, splat(kSmallestNormalHalf)), subnormal, half);
  half = hn::IfThenElse(hn::Ge(magnitude, splat(65536)), as_floats(bits(0x7C00)), half);
  half = hn::IfThenElse(hn::IsNaN(x), as_floats(bits(0x7E00)), half);
  const Bits sign = hn::And(hn::ShiftRight<16>(hn::BitCast(kBits, x)), bits(0x8000));
  store_halves(hn::Or(half, as_floats(sign)), to);
}

#endif

HWY_INLINE Vec load(const Float16* from) { return widen(load_halves(from)); }

// FloatDTypes::visit, compiled for this target so that its lambdas can be inlined.
template <class Function>
HWY_INLINE void visit_float_dtype(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float16: return function(Float16{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::float32: return function(float{});
    case DType::int32:
    case DType::int64:
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
    case DType::int16: break;
  }
  detail::refuse_dtype(dtype);
}

// The next `count` elements of a strided row, at most a vector; other lanes are 0. Masked loads may
// fault past the end of a buffer, so a partial vector goes through the stack.
template <class T>
HWY_INLINE Vec load_some(const T* from, int64_t stride, int64_t count) {
  if (HWY_LIKELY(stride == 1 && count >= kLanes)) return load(from);
  T lanes[kLanes] = {};
  for (int64_t i = 0; i < count && i < kLanes; ++i) lanes[i] = from[i * stride];
  return load(lanes);
}

template <class T>
HWY_INLINE void store_some(Vec x, T* to, int64_t stride, int64_t count) {
  if (HWY_LIKELY(stride == 1 && count >= kLanes)) return store(x, to);
  T lanes[kLanes];
  store(x, lanes);
  for (int64_t i = 0; i < count && i < kLanes; ++i) to[i * stride] = lanes[i];
}

// Converts a strided row to floats, with zeros after it up to a whole vector.
template <class T>
HWY_INLINE void read_row(const T* from, int64_t stride, int64_t size, float* to) {
  int64_t i = 0;
  if (stride == 1 && size >= kLanes) {
    for (; i + kLanes <= size; i += kLanes) store(load(from + i), to + i);
    if (i == size) return;
    store(splat(0), to + i);
    return store(load(from + size - kLanes), to + size - kLanes);
  }
  for (; i < size; i += kLanes) store(load_some(from + i * stride, stride, size - i), to + i);
}

// Writes from * factor to a strided row. `from` is readable up to a whole vector.
template <class T>
HWY_INLINE void write_row(const float* from, float factor, int64_t size, T* to, int64_t stride) {
  const Vec factors = splat(factor);
  int64_t i = 0;
  if (stride == 1 && size >= kLanes) {
    for (; i + kLanes < size; i += kLanes) store(hn::Mul(load(from + i), factors), to + i);
    return store(hn::Mul(load(from + size - kLanes), factors), to + size - kLanes);
  }
  for (; i < size; i += kLanes) {
    store_some(hn::Mul(load(from + i), factors), to + i * stride, stride, size - i);
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
