#include "jagged/sym_int.h"

#include "src/core/fail.h"

namespace jagged {
namespace {

[[noreturn]] void fail_overflow(const SymInt& a, std::string_view symbol, const SymInt& b) {
  fail("SymInt", "{} {} {} overflows 64 bits", a, symbol, b);
}

}  // namespace

void SymInt::fail_as_integer() const {
  fail("SymInt",
       "{} is the size of a ragged dimension, not one integer; use lengths() or max_seqlen()",
       *this);
}

NestedInt SymInt::nested_int() const {
  if (!nested_) fail("SymInt", "{} is a plain integer, not a nested int", value_);
  return *nested_;
}

SymInt operator+(const SymInt& a, const SymInt& b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a.value(), b.value(), &sum)) fail_overflow(a, "+", b);
  return sum;
}

SymInt operator-(const SymInt& a, const SymInt& b) {
  int64_t difference = 0;
  if (__builtin_sub_overflow(a.value(), b.value(), &difference)) fail_overflow(a, "-", b);
  return difference;
}

SymInt operator-(const SymInt& a) { return 0 - a; }

SymInt operator*(const SymInt& a, const SymInt& b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a.value(), b.value(), &product)) fail_overflow(a, "*", b);
  return product;
}

SymInt operator/(const SymInt& a, const SymInt& b) {
  const int64_t dividend = a.value();
  const int64_t divisor = b.value();
  if (divisor == 0) fail("SymInt", "{} is divided by zero", a);
  if (divisor == -1) return -a;
  const bool rounded_up = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
  return dividend / divisor - (rounded_up ? 1 : 0);
}

SymInt operator%(const SymInt& a, const SymInt& b) { return a - a / b * b; }

}  // namespace jagged
