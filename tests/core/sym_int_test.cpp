#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

TEST(SymInt, ComputesAsPythonDoes) {
  EXPECT_EQ(SymInt(7) + 2, 9);
  EXPECT_EQ(2 - SymInt(7), -5);
  EXPECT_EQ(SymInt(7) * -2, -14);
  EXPECT_EQ(SymInt(7) / 2, 3);
  EXPECT_EQ(SymInt(-7) / 2, -4);
  EXPECT_EQ(SymInt(-7) % 2, 1);
  EXPECT_EQ(SymInt(7) % -2, -1);
  EXPECT_LT(SymInt(1), 2);
  EXPECT_EQ(SymInt(SIZE_MAX), INT64_MAX);
  static_assert(!std::is_convertible_v<SymInt, int64_t> && !std::is_convertible_v<double, SymInt>);
}

TEST(SymInt, RefusesOverflowAndDivisionByZero) {
  EXPECT_INVALID(SymInt(INT64_MAX) + 1, "overflows");
  EXPECT_INVALID(SymInt(INT64_MAX) * 2, "overflows");
  EXPECT_INVALID(SymInt(INT64_MIN) / -1, "overflows");
  EXPECT_INVALID(SymInt(1) % 0, "divided by zero");
}

TEST(SymInt, NestedIntIsNoNumber) {
  const SymInt size = counting({3, 2}, {}).size(1);
  EXPECT_TRUE(size.is_nested());
  EXPECT_NE(size, 0);
  EXPECT_NE(size, 3);
  EXPECT_INVALID(size.value(), "size of a ragged dimension");
  EXPECT_INVALID(size + 1, "size of a ragged dimension");
  EXPECT_INVALID(size < 4, "size of a ragged dimension");
  EXPECT_INVALID(SymInt(3).nested_int(), "plain integer");
  EXPECT_INVALID(empty({2, size}), "ragged shape");
}

}  // namespace
}  // namespace jagged::test
