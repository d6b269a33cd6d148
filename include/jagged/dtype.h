#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace jagged {
#pragma GCC visibility push(default)

enum class DType : uint8_t { float32, float16, bfloat16, int32, int64, boolean };

// The 16-bit floats as they lie in memory. Convert whole tensors with `to`.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

namespace detail {
template <class T>
struct DTypeOf {};
template <>
struct DTypeOf<float> : std::integral_constant<DType, DType::float32> {};
template <>
struct DTypeOf<Float16> : std::integral_constant<DType, DType::float16> {};
template <>
struct DTypeOf<BFloat16> : std::integral_constant<DType, DType::bfloat16> {};
template <>
struct DTypeOf<int32_t> : std::integral_constant<DType, DType::int32> {};
template <>
struct DTypeOf<int64_t> : std::integral_constant<DType, DType::int64> {};
template <>
struct DTypeOf<bool> : std::integral_constant<DType, DType::boolean> {};
}  // namespace detail

// A C++ type that tensors can hold, const or not.
template <class T>
concept Element = requires {
  detail::DTypeOf<std::remove_const_t<T>>::value;
};

template <Element T>
inline constexpr DType dtype_of = detail::DTypeOf<std::remove_const_t<T>>::value;

// Bytes per element.
constexpr int64_t element_size(DType dtype) {
  switch (dtype) {
    case DType::boolean: return 1;
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::int64: return 8;
    default: return 4;
  }
}

constexpr bool is_floating_point(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

// Prints f32, f16, bf16, i32, i64 or bool.
std::ostream& operator<<(std::ostream& stream, DType dtype);

#pragma GCC visibility pop
}  // namespace jagged
