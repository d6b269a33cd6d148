#include <bit>
#include <limits>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::IsNan;
using testing::Pointwise;

constexpr int32_t kInt32Max = std::numeric_limits<int32_t>::max();
constexpr int32_t kInt32Min = std::numeric_limits<int32_t>::min();

JAGGED_TEST_ON(all_backends(), Elementwise);

TEST_P(Elementwise, BroadcastsNumbersFeaturesAndSequences) {
  const JaggedTensor x = counting({2, 0, 1}, {2});
  EXPECT_EQ(sequences(10 - x), (Nested{{9, 8, 7, 6}, {}, {5, 4}}));
  EXPECT_EQ(sequences(x * tensor({1, 10})), (Nested{{1, 20, 3, 40}, {}, {5, 60}}));
  EXPECT_EQ(sequences(x + tensor({10, 20, 30, 40, 50, 60}, {3, 1, 2})),
            (Nested{{11, 22, 13, 24}, {}, {55, 66}}));
  EXPECT_EQ(sequences(x / x.size(2)), (Nested{{0.5, 1, 1.5, 2}, {}, {2.5, 3}}));
  EXPECT_EQ((x + x).nested_int(), x.nested_int());
}

TEST_P(Elementwise, OperatorsMeanWhatTheySay) {
  const Tensor a = tensor<int32_t>({-7, 2, 6});
  EXPECT_EQ(ints(a == 2), (Ints{0, 1, 0}));
  EXPECT_EQ(ints(a != 2), (Ints{1, 0, 1}));
  EXPECT_EQ(ints(a < 2), (Ints{1, 0, 0}));
  EXPECT_EQ(ints(a <= 2), (Ints{1, 1, 0}));
  EXPECT_EQ(ints(2 > a), (Ints{1, 0, 0}));
  EXPECT_EQ(ints(2 >= a), (Ints{1, 1, 0}));
  EXPECT_EQ(ints(a & 3), (Ints{1, 2, 2}));
  EXPECT_EQ(ints(a | 3), (Ints{-5, 3, 7}));
  EXPECT_EQ(ints(a ^ 3), (Ints{-6, 1, 5}));
  EXPECT_EQ(ints(~a), (Ints{6, -3, -7}));
  EXPECT_EQ(ints(~(a > 0)), (Ints{1, 0, 0}));
  EXPECT_EQ(ints(-a % 4), (Ints{3, 2, 2}));
  EXPECT_EQ(ints(floor_divide(a, 4)), (Ints{-2, 0, 1}));
}

TEST_P(Elementwise, IntegersWrapAndNeverTrap) {
  const Tensor ends = tensor<int32_t>({kInt32Min, kInt32Max});
  EXPECT_EQ(ints(ends + 1), (Ints{kInt32Min + 1, kInt32Min}));
  EXPECT_EQ(ints(abs(ends)), (Ints{kInt32Min, kInt32Max}));
  EXPECT_EQ(ints(floor_divide(ends, -1)), (Ints{kInt32Min, -kInt32Max}));
  EXPECT_EQ(ints(ends % -1), (Ints{0, 0}));
  EXPECT_EQ(ints(tensor<int64_t>({(int64_t{1} << 60) + 1}) * 3), Ints{(int64_t{3} << 60) + 3});
  EXPECT_EQ(ints(tensor<int32_t>({1, 2}) * full({}, 2654435761, DType::int64)),
            (Ints{-1640531535, 1013904226}));
  EXPECT_INVALID(ends * (uint64_t{1} << 63), "9223372036854775808 does not fit in i64");
  EXPECT_EQ(ints(ends < int64_t{kInt32Max} + 1), (Ints{1, 1}));
  EXPECT_EQ(ints(ends == full({}, int64_t{kInt32Max} + 1, DType::int64)), (Ints{0, 0}));
}

TEST_P(Elementwise, ALargeQuotientIsRoundedDownExactly) {
  EXPECT_EQ(floats(floor_divide(tensor({1389366.125}), -0.16716967523)), Floats{-8311114});
}

TEST_P(Elementwise, AZeroInAHoleDividesNothing) {
  const JaggedTensor x(tensor<int32_t>({2, 0, 3, 0}), Ragged::from_offsets({0, 2, 3}, {1, 1}));
  EXPECT_EQ(sequences(floor_divide(12, x)), (Nested{{6}, {4}}));
  const JaggedTensor roomy(x.values(), Ragged::from_lengths(tensor<int32_t>({1})));
  EXPECT_EQ(sequences(13 % roomy), (Nested{{1}}));
  synchronize();
}

TEST_P(Elementwise, ANumberIsComparedAsTheTensorWouldHoldIt) {
  EXPECT_EQ(ints(full({1}, 0.1, DType::bfloat16) == 0.1), Ints{1});
  EXPECT_EQ(ints(full({1}, 0.1) == 0.1), Ints{1});
}

TEST_P(Elementwise, ActivationsKeepNanAndReachTheirLimits) {
  const Tensor x = tensor({-kInf, -3e38F, -100, 0, 3e38F, kInf, NAN});
  for (const Tensor& y : {relu(x), gelu(x), gelu(x, {Approximate::tanh}), silu(x)}) {
    EXPECT_THAT(floats(y), ElementsAre(0, 0, FloatNear(0, 1e-37), 0, 3e38F, kInf, IsNan()));
  }
  EXPECT_THAT(floats(sigmoid(x)), ElementsAre(0, 0, FloatNear(0, 1e-37), 0.5, 1, 1, IsNan()));
  EXPECT_THAT(floats(clamp(x, -1, 1)), ElementsAre(-1, -1, -1, 0, 1, 1, IsNan()));
  EXPECT_THAT(floats(maximum(tensor({1, NAN}), tensor({NAN, 1}))), ElementsAre(IsNan(), IsNan()));
}

// Every 65,521st float, and those where a function changes its ways.
Floats all_kinds_of_float() {
  Floats x = {kInf, -kInf, -0.0F, 1, -1, 0.5, -0.5, 1.5, 2.5, 88.7F, 88.8F, 39000, 8388609};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 65521) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return x;
}

TEST_P(Elementwise, MathsHoldsForAllFloats) {
  struct Function {
    const char* name;
    Tensor (*ours)(const Tensor&);
    double (*exact)(double);
    // Beside 4 units in the last place.
    double absolute_error = 2e-38;
  };
  const Function functions[] = {
      {"exp", exp, std::exp},       {"expm1", expm1, std::expm1}, {"log", log, std::log},
      {"log1p", log1p, std::log1p}, {"sqrt", sqrt, std::sqrt},    {"erf", erf, std::erf},
      {"tanh", tanh, std::tanh},    {"sin", sin, std::sin, 1e-7}, {"cos", cos, std::cos, 1e-7},
      {"floor", floor, std::floor}, {"ceil", ceil, std::ceil},    {"round", round, std::rint}};
  const Floats inputs = all_kinds_of_float();
  for (const Function& function : functions) {
    const Floats results = floats(function.ours(tensor(inputs)));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double exact = function.exact(inputs[i]);
      const double allowed = std::abs(exact) * 0x1p-21 + function.absolute_error;
      const bool is_right = std::abs(exact) <= std::numeric_limits<float>::max()
                                ? std::abs(results[i] - exact) <= allowed
                            : std::isnan(exact) ? std::isnan(results[i])
                                                : results[i] == std::copysign(kInf, exact);
      if (!is_right) FAIL() << function.name << "(" << inputs[i] << ") = " << results[i];
    }
  }
}

JAGGED_TEST_ON(simd_backends(), SimdElementwise);

TEST_P(SimdElementwise, BFloat16IsFloat32RoundedOnce) {
  const Tensor all = to(tensor(all_kinds_of_float()), DType::bfloat16);
  // From an odd element, and with an odd count.
  const Tensor a = slice(all, 0, 1, 1 + (all.numel() / 2 - 1) * 2 + 1);
  const Tensor b = flip(a, {0});
  const auto results = [](const Tensor& x, const Tensor& y) {
    // bfloat16 holds 0.5, but not 0.1.
    return std::vector{-x,      abs(x),     relu(x), x + y,         x - y,
                       x * y,   x / y,      x * 0.5, minimum(x, y), maximum(x, y),
                       x * 0.1, sigmoid(x), silu(x), gelu(x),       gelu(x, {Approximate::tanh})};
  };
  const std::vector<Tensor> narrow = results(a, b);
  const std::vector<Tensor> wide = results(to(a, DType::float32), to(b, DType::float32));
  for (size_t i = 0; i < narrow.size(); ++i) {
    EXPECT_THAT(floats(narrow[i]),
                Pointwise(testing::NanSensitiveFloatEq(), floats(to(wide[i], DType::bfloat16))))
        << i;
  }
}

TEST_P(Elementwise, RotaryTurnsEachPairByItsTokensPosition) {
  const JaggedTensor x = counting({2, 1}, {5});
  const Tensor quarter_and_half_turn = tensor({M_PI / 2, M_PI});
  const auto near = [](const Floats& expected) { return Pointwise(FloatNear(1e-5), expected); };
  EXPECT_THAT(floats(rotary_embedding(x, quarter_and_half_turn)),
              near({1, 2, 3, 4, 5, -8, -7, 6, -9, 10, 11, 12, 13, 14, 15}));
  const JaggedTensor positions(tensor<int32_t>({1, 0, 2}), x.ragged());
  EXPECT_THAT(floats(rotary_embedding(x, quarter_and_half_turn, {Pairing::adjacent, positions, 2})),
              near({-4, 2, -6, -8, 5, 12, 14, 16, 18, 10, -22, -24, 26, 28, 15}));
  EXPECT_THAT(floats(rotary_frequencies(6, 1000)), near({1, 0.1, 0.01}));
}

}  // namespace
}  // namespace jagged::test
