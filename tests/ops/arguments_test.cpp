// A float, a bool or a tensor is no dimension, size or index.

#include <type_traits>

#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

template <class X, class Call>
constexpr bool kTakesOnlyIntegers =
    std::is_invocable_v<Call, X, int>&& std::is_invocable_v<Call, X, size_t> &&
    !std::is_invocable_v<Call, X, double> && !std::is_invocable_v<Call, X, float> &&
    !std::is_invocable_v<Call, X, bool> && !std::is_invocable_v<Call, X, X>;

template <class Call>
bool takes_only_integers(Call /*call*/) {
  return kTakesOnlyIntegers<Tensor, Call> && kTakesOnlyIntegers<JaggedTensor, Call>;
}

#define EXPECT_ONLY_INTEGERS(call) \
  EXPECT_TRUE(takes_only_integers([](auto x, auto n) -> decltype(call) { return call; }))

TEST(Arguments, OnlyAnIntegerCompilesAsADimensionASizeOrAnIndex) {
  // With a tensor there, these are maximum and minimum.
  EXPECT_ONLY_INTEGERS(max(x, n, {}));
  EXPECT_ONLY_INTEGERS(min(x, n, {}));
  EXPECT_ONLY_INTEGERS(sum(x, n, {.keepdim = true}));
  EXPECT_ONLY_INTEGERS(softmax(x, n));
  EXPECT_ONLY_INTEGERS(topk(x, 1, n));
  EXPECT_ONLY_INTEGERS(topk(x, n));
  EXPECT_ONLY_INTEGERS(unsqueeze(x, n));
  EXPECT_ONLY_INTEGERS(slice(x, 0, n));
  EXPECT_ONLY_INTEGERS(index_select(x, n, {0}));
  EXPECT_ONLY_INTEGERS(x.size(n));
  EXPECT_ONLY_INTEGERS(x[n]);
  EXPECT_ONLY_INTEGERS(view(x, {2, n}));
}

TEST(Arguments, MaxAndMinCompareTwoTensorsAndTakeNoFloat) {
  const auto both = [](const auto& x, const auto& y) -> decltype(max(x, y) - min(x, y)) {
    return max(x, y) - min(x, y);
  };
  EXPECT_EQ(floats(both(tensor<float>({1, 5}), tensor<float>({3, 2}))), (Floats{2, 3}));
  EXPECT_FALSE((std::is_invocable_v<decltype(both), Tensor, double>));
  EXPECT_FALSE((std::is_invocable_v<decltype(both), JaggedTensor, bool>));
}

#undef EXPECT_ONLY_INTEGERS

}  // namespace
}  // namespace jagged::test
