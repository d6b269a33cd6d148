#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "jagged/detail/arrow/column_type.h"
#include "jagged/detail/arrow/runs.h"
#include "jagged/dtype.h"

// Arrow's types of number, and their conversion to a dtype.
namespace jagged::detail::arrow {

// Calls function(Stored{}, name) if `format` is a number's or a bool's.
template <class Function>
void visit_number_format(std::string_view format, const Function& function) {
  switch (format.size() == 1 ? format[0] : '\0') {
    case 'b': return function(bool{}, "bool");
    case 'c': return function(int8_t{}, "int8");
    case 'C': return function(uint8_t{}, "uint8");
    case 's': return function(int16_t{}, "int16");
    case 'S': return function(uint16_t{}, "uint16");
    case 'i': return function(int32_t{}, "int32");
    case 'I': return function(uint32_t{}, "uint32");
    case 'l': return function(int64_t{}, "int64");
    case 'L': return function(uint64_t{}, "uint64");
    case 'e': return function(Float16{}, "float16");
    case 'f': return function(float{}, "float32");
    case 'g': return function(double{}, "float64");
    default: return;
  }
}

inline float widened(Float16 x) {
  const int exponent = x.bits >> 10 & 31;
  const auto fraction = static_cast<float>(x.bits & 1023);
  const float sign = x.bits >> 15 != 0 ? -1 : 1;
  if (exponent == 31) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * (exponent == 0 ? std::ldexp(fraction, -24)  //
                               : std::ldexp(fraction + 1024, exponent - 25));
}

// As a type that arithmetic and streams take for a number.
template <class Stored>
auto number_at(const void* buffer, int64_t index) {
  if constexpr (std::is_same_v<Stored, bool>) {
    return +bit_at(buffer, index);
  } else if constexpr (std::is_same_v<Stored, Float16>) {
    return widened(load<Float16>(buffer, index));
  } else {
    return +load<Stored>(buffer, index);
  }
}

// Floats may be rounded, but not to infinity. Integers and bools must be exact.
template <class Target, class Number>
bool fits(Number number) {
  if constexpr (!std::is_integral_v<Target>) {
    constexpr float kOverflow = std::is_same_v<Target, Float16>    ? 0x1.ffep15F
                                : std::is_same_v<Target, BFloat16> ? 0x1.ffp127F
                                                                   : INFINITY;
    return std::abs(static_cast<float>(number)) < kOverflow || !std::isfinite(number);
  } else {
    constexpr auto kMin = +std::numeric_limits<Target>::min();
    constexpr auto kMax = +std::numeric_limits<Target>::max();
    if constexpr (std::is_integral_v<Number>) {
      return std::cmp_greater_equal(number, kMin) && std::cmp_less_equal(number, kMax);
    } else {
      return number == std::trunc(number) && number >= static_cast<double>(kMin) &&
             number < static_cast<double>(kMax) + 1;
    }
  }
}

// Writes a run's numbers to `out` up to the first that does not fit, and says how many it wrote.
// Every float is written as a float32, for `to` to round.
using Convert = int64_t (*)(const Run& run, void* out);

template <class Stored, class Target>
[[gnu::flatten]] int64_t convert(const Run& run, void* out) {
  using Written = std::conditional_t<std::is_integral_v<Target>, Target, float>;
  const auto [array, begin, count] = run;
  const void* buffer = array->buffers[1];
  for (int64_t i = 0; i < count; ++i) {
    const auto number = number_at<Stored>(buffer, begin + i);
    if (!fits<Target>(number)) return i;
    static_cast<Written*>(out)[i] = static_cast<Written>(number);
  }
  return count;
}

inline Convert conversion(std::string_view format, DType dtype) {
  Convert found = nullptr;
  visit_number_format(format, [&]<class Stored>(Stored, const char* /*name*/) {
    found = visit_element_type(
        dtype, []<class Target>(Target) -> Convert { return convert<Stored, Target>; });
  });
  return found;
}

inline std::string number_text(std::string_view format, const void* buffer, int64_t index) {
  std::string text(32, '\0');
  visit_number_format(format, [&]<class Stored>(Stored, const char* /*name*/) {
    const auto number = number_at<Stored>(buffer, index);
    text.resize(std::to_chars(text.data(), text.data() + text.size(), number).ptr - text.data());
  });
  return text;
}

// For a message, what a format that is no number's stands for.
inline std::string kind_of(std::string_view format) {
  constexpr std::pair<std::string_view, const char*> kKinds[] = {
      {"dictionary", "dictionary indices"},
      {"d:", "decimals"},
      {"t", "dates or times"},
      {"u", "strings"},
      {"U", "strings"},
      {"vu", "strings"},
      {"z", "bytes"},
      {"Z", "bytes"},
      {"vz", "bytes"},
      {"w:", "bytes"},
      {"+m", "maps"},
      {"+u", "unions"},
      {"+r", "run-end encoded values"}};
  for (const auto& [prefix, kind] : kKinds) {
    if (format.starts_with(prefix)) return kind;
  }
  return "values of the unknown format '" + std::string(format) + "'";
}

// The dtype that a column of this format is read as.
inline DType dtype_for(std::string_view operation, std::string_view format,
                       std::optional<DType> wanted) {
  const char* name = format == "n" ? "Arrow's null type" : nullptr;
  std::optional<DType> own;
  visit_number_format(format, [&]<class Stored>(Stored, const char* its_name) {
    name = its_name;
    if constexpr (Element<Stored>) own = dtype_of<Stored>;
  });
  if (name == nullptr) {
    refuse(operation, "the column holds ", kind_of(format), "; cast it to numbers or bools first");
  }
  if (!wanted && !own) {
    refuse(operation, "no tensor holds ", name, "; set dtype to convert it, for example to ",
           format == "g" ? "float32" : "int64");
  }
  return wanted ? *wanted : *own;
}

}  // namespace jagged::detail::arrow
