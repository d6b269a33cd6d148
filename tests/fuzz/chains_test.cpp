// Random chains of views and operations on a batch with holes, eager and compiled, against the
// reference kernels on one dense sequence at a time.

#include "tests/fuzz/steps.h"
#include "tests/support/backends.h"
#include "tests/support/fuzzing.h"

namespace jagged::test {
namespace {

void expect_sequences(const JaggedTensor& batch, const Dense& expected) {
  const Dense actual = unbind(to(batch, Device::cpu()));
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].sizes(), expected[i].sizes()) << "sequence " << i;
    const Floats wanted = floats(expected[i]);
    float largest = 1;
    for (const float x : wanted) largest = std::max(largest, std::abs(x));
    ASSERT_THAT(floats(actual[i]), testing::Pointwise(testing::FloatNear(1e-4F * largest), wanted))
        << "sequence " << i;
  }
}

void run_chain(uint64_t seed) {
  Random random(seed);
  Ints lengths(random.between(0, 5));
  for (int64_t& length : lengths) length = random.pick({0, 1, 2, 3, 5, 8, 17});
  Shape features(random.pick({0, 1, 2, 2}));
  for (SymInt& size : features) size = random.pick({1, 2, 3, 4, 9});
  const JaggedTensor packed = random.normal(lengths, features);
  const JaggedTensor input = random.scatter(packed);

  Context reference({.kernels = Kernels::reference});
  Dense expected = unbind(to(packed, Device::cpu()));
  JaggedTensor x = input;
  std::vector<Step> steps;
  std::string story = testing::PrintToString(lengths) + " of " + text(features);
  for (int64_t left = random.between(1, 7); left > 0; --left) {
    steps.push_back(random_step(x, random));
    story += "; " + steps.back().name;
    SCOPED_TRACE(story);
    EXPECT_NO_THROW(x = steps.back().on_batch(x));
    const ContextScope scope(reference);
    EXPECT_NO_THROW(expected = steps.back().on_dense(expected));
    if (testing::Test::HasFailure()) return;
  }
  SCOPED_TRACE(story);
  expect_sequences(x, expected);

  const auto program = compile([&](JaggedTensor y) {
    for (const Step& step : steps) y = step.on_batch(y);
    return y;
  });
  for (const JaggedTensor& argument : {packed, input}) {
    SCOPED_TRACE("compiled");
    EXPECT_NO_THROW(expect_sequences(program(argument), expected));
  }
}

JAGGED_TEST_ON(devices(), ChainFuzz);

TEST_P(ChainFuzz, MatchesTheReferenceOnEachSequence) {
  for_each_seed(GetParam().cuda ? 60 : 600, run_chain);
}

}  // namespace
}  // namespace jagged::test
