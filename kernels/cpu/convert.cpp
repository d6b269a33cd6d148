#include "kernels/cpu/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/element.h"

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

template <class T>
void fill(T* to, int64_t count, T value) {
  const auto bytes = std::bit_cast<std::array<unsigned char, sizeof(T)>>(value);
  if (std::ranges::count(bytes, bytes[0]) == sizeof(T)) {
    std::memset(to, bytes[0], count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = value;
  }
}

template <class From, class To>
void convert_elements(const std::byte* from_bytes, int64_t from_stride, std::byte* to_bytes,
                      int64_t to_stride, int64_t count) {
  const From* HWY_RESTRICT from = reinterpret_cast<const From*>(from_bytes);
  To* HWY_RESTRICT to = reinterpret_cast<To*>(to_bytes);
  if constexpr (kIsFloat<From> && kIsFloat<To> && !std::same_as<From, To>) {
    int64_t i = 0;
    if (from_stride == 1 && to_stride == 1) {
      for (; i + kLanes <= count; i += kLanes) store(load(from + i), to + i);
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
  } else if (from_stride == 0 && to_stride == 1) {
    fill(to, count, convert<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
  }
}

}  // namespace

ConvertRun find_run(DType from, DType to) {
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to, []<class To>(To) -> ConvertRun { return convert_elements<From, To>; });
  });
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(find_run);

ConvertRun convert_run(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_run)(from, to); }

}  // namespace jagged::kernels::cpu
#endif
