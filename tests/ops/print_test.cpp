#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

TEST(Print, ShowsTheTypeAndTheElements) {
  EXPECT_EQ(text(tensor({0.5F, NAN, -INFINITY})), "f32[3] [0.5, nan, -inf]");
  EXPECT_EQ(text(to(counting({2, 2}), DType::bfloat16)), "bf16[2, 2]\n[[1, 2],\n [3, 4]]");
  EXPECT_EQ(text(full({}, INT64_MAX, DType::int64)), "i64[] 9223372036854775807");
  EXPECT_EQ(text(zeros({1}, DType::boolean)), "bool[1] [false]");
}

TEST(Print, ShowsSequencesAndNotHoles) {
  const JaggedTensor x(counting({6}), Ragged::from_offsets({0, 3, 3, 6}, {2, 0, 1}));
  const std::string j = text(x.nested_int());
  EXPECT_THAT(j, testing::MatchesRegex("j[0-9]+"));
  EXPECT_EQ(text(x), "f32[3, " + j + "] with lengths [2, 0, 1]\n[[1, 2],\n [],\n [4]]");
  EXPECT_EQ(text(x.ragged()), "Ragged(" + j + ", lengths [2, 0, 1], offsets [0, 3, 3, 6])");
}

TEST(Print, LeavesOutTheMiddleOfLargeTensors) {
  EXPECT_EQ(text(counting({1000})), "f32[1000] [1, 2, 3, ..., 998, 999, 1000]");
  EXPECT_LT(text(counting(Ints(100'000, 0), {})).size(), 200);
  EXPECT_LT(text(empty({1'000'000, 0})).size(), 200);
}

}  // namespace
}  // namespace jagged::test
