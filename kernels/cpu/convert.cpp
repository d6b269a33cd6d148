#include "kernels/cpu/convert.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/cpu/prefetch.h"
#include "kernels/interface/dtypes/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr bool kIsFloat =
    std::same_as<T, float> || std::same_as<T, Float16> || std::same_as<T, BFloat16>;

// Where only bytes move, dtypes of one size share their code.
template <class T>
using BitsOf = hwy::UnsignedFromSize<sizeof(T)>;

template <class T>
void fill(T* to, int64_t count, T value) {
  const auto bytes = std::bit_cast<std::array<unsigned char, sizeof(T)>>(value);
  if (std::ranges::count(bytes, bytes[0]) == sizeof(T)) {
    std::memset(to, bytes[0], count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = value;
  }
}

// An ordinary store first reads the line that it is about to overwrite.
template <class T>
void stream_fill(const std::byte* from, int64_t /*from_stride*/, std::byte* to_bytes,
                 int64_t /*to_stride*/, int64_t count) {
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  const T value = *reinterpret_cast<const T*>(from);
  T* to = reinterpret_cast<T*>(to_bytes);
  const auto misalignment =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) % kCacheLine / sizeof(T));
  int64_t done = std::min(count, (kPerLine - misalignment) % kPerLine);
  fill(to, done, value);

  std::array<T, kPerLine> line;
  line.fill(value);
  const auto words = std::bit_cast<std::array<uint32_t, kCacheLine / 4>>(line);
  for (; done + kPerLine <= count; done += kPerLine) {
    unrolled<kCacheLine / 4 / kLanes>([&](int v) JAGGED_INLINE {
      hn::Stream(hn::LoadU(kBits, words.data() + v * kLanes), kBits,
                 reinterpret_cast<uint32_t*>(to + done) + v * kLanes);
    });
  }
  hwy::FlushStream();
  fill(to + done, count - done, value);
}

// Only for 16-bit floats. The address may lie past the array, so it is not made as a pointer.
template <class T>
HWY_INLINE void prefetch_ahead(const T* x, int64_t elements) {
  if constexpr (sizeof(T) == 2) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(x) + elements * sizeof(T);
    hwy::Prefetch(reinterpret_cast<const T*>(address));  // NOLINT(performance-no-int-to-ptr)
  }
}

template <class From, class To>
void convert_elements(const std::byte* from_bytes, int64_t from_stride, std::byte* to_bytes,
                      int64_t to_stride, int64_t count) {
  const From* HWY_RESTRICT from = reinterpret_cast<const From*>(from_bytes);
  To* HWY_RESTRICT to = reinterpret_cast<To*>(to_bytes);
  if (from_stride == 0 && to_stride == 1) return fill(to, count, convert<To>(*from));
  if constexpr (kIsFloat<From> && kIsFloat<To> && !std::same_as<From, To>) {
    int64_t i = 0;
    if (from_stride == 1 && to_stride == 1) {
      // Callers convert piece by piece and compute in between, while the next piece can arrive.
      constexpr int64_t kAhead = 1024;
      constexpr int64_t kHalvesPerLine = 32;
      for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
        for (int64_t line = 0; line < 4 * kLanes; line += kHalvesPerLine) {
          prefetch_ahead(from + i, kAhead + line);
          prefetch_ahead(to + i, kAhead + line);
        }
        unrolled<4>([&](int v)
                        JAGGED_INLINE { store(load(from + i + v * kLanes), to + i + v * kLanes); });
      }
    }
    for (; i < count; i += kLanes) {
      store_some(load_some(from + i * from_stride, from_stride, count - i), to + i * to_stride,
                 to_stride, count - i);
    }
  } else if (from_stride == 1 && to_stride == 1) {
    if constexpr (std::same_as<From, To>) {
      std::memcpy(to, from, count * sizeof(To));
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
  }
}

}  // namespace

ConvertRun find_run(DType from, DType to) {
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to, []<class To>(To) -> ConvertRun {
      if constexpr (std::same_as<From, To>) {
        return convert_elements<BitsOf<To>, BitsOf<To>>;
      } else {
        return convert_elements<From, To>;
      }
    });
  });
}

ConvertRun find_streaming_fill(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) -> ConvertRun { return stream_fill<BitsOf<T>>; });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(find_run);
HWY_EXPORT(find_streaming_fill);

ConvertRun convert_run(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_run)(from, to); }

ConvertRun streaming_fill_run(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_streaming_fill)(dtype);
}

}  // namespace jagged::kernels::cpu
#endif
