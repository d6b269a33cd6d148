#include "kernels/interface/random.h"

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

// The known answers that Philox's authors publish with Random123.
TEST(Philox, GivesThePublishedWords) {
  using Words = kernels::RandomWords;
  EXPECT_EQ(kernels::philox({}, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(
      kernels::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0xa4093822, 0x299f31d0),
      (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

JAGGED_TEST_ON(devices(), Draws);

TEST_P(Draws, UniformIsTheHighBitsOfPhilox) {
  EXPECT_EQ(floats(uniform(zeros({1, 2}), {0})),
            (Floats{0x6627e8 * 0x1p-24F, 0xe169c5 * 0x1p-24F}));
}

TEST_P(Draws, AStepOfDecodingGetsItsTokensNumbers) {
  const JaggedTensor whole = normal(counting({3, 2}, {5}), {11, 12});
  const Tensor step = normal(zeros({2, 5}), {11, 12}, {.starts = tensor<int64_t>({2, 1})});
  EXPECT_EQ(floats(step), floats(last_token(whole)));
}

// More classes than one warp takes.
TEST_P(Draws, TopPKeepsTheLikeliestOfALargeVocabulary) {
  Floats logits(5000, 0);
  logits[17] = logits[4999] = 9;
  const Tensor rows = expand(tensor(logits), {12, 5000});
  EXPECT_THAT(ints(sample(rows, arange(12), {.top_p = 0.7})),
              testing::AllOf(testing::Each(testing::AnyOf(17, 4999)), testing::Contains(17),
                             testing::Contains(4999)));
}

TEST_P(Draws, LogitsWithoutADistributionGiveNoClass) {
  const Tensor logits = tensor<float>({0, NAN, kInf, 0, -kInf, -kInf, -kInf, 3e38}, {4, 2});
  for (const double temperature : {0.0, 1e-30, 1.0, 1e300}) {
    EXPECT_EQ(ints(sample(logits, {1, 2, 3, 4}, {.temperature = temperature, .top_p = 0.5})),
              (Ints{-1, -1, -1, 1}));
  }
}

}  // namespace
}  // namespace jagged::test
