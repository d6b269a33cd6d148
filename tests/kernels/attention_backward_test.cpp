// The tuned backward kernels against the reference, and against themselves in other batches.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/attention_backward/plan.h"
#include "src/core/ragged/batch_arguments.h"
#include "tests/support/attention.h"
#include "tests/support/backends.h"
#include "tests/table/items.h"

namespace jagged::test {
namespace {

// A problem with cotangents for its output and log-sum-exp.
struct BackwardProblem {
  Problem forward;
  AttentionResult cotangent;

  static BackwardProblem of(const Problem& x, Random& random) {
    const Ints lengths = ints(x.query.lengths());
    return {x,
            {random.normal(lengths, {x.query.size(2), x.value.size(3)}, x.query.dtype()),
             random.normal(lengths, {x.query.size(2)})}};
  }

  // Of the query, the key and the value; then of the slopes, the sinks and the two biases, if there
  // are any.
  Items run() const {
    using Optional = std::optional<Tensor>;
    const AttentionOptions& options = forward.options;
    const auto attend = [&](const JaggedTensor& query, const JaggedTensor& key,
                            const JaggedTensor& value, const Optional& slopes,
                            const Optional& sinks, const Optional& table,
                            const std::optional<NestedTensor>& bias) {
      Problem traced{query, key, value, options, forward.is_pointwise};
      traced.options.alibi_slopes = slopes;
      traced.options.sinks = sinks;
      traced.options.relative_bias = table;
      traced.options.bias = bias;
      return traced.run();
    };
    const auto [query, key, value, slopes, sinks, table, bias] =
        vjp(attend, forward.query, forward.key, forward.value, options.alibi_slopes, options.sinks,
            options.relative_bias, options.bias)
            .second(cotangent);
    Items gradients = {query, key, value};
    for (const Optional& x : {slopes, sinks, table}) {
      if (x) gradients.emplace_back(*x);
    }
    if (bias) gradients.emplace_back(bias->innermost());
    return gradients;
  }

  // Applies `change` to each batch.
  template <class Change>
  BackwardProblem with(const Change& change) const {
    return {forward.with(change), {change(cotangent.output), change(cotangent.lse)}};
  }
};

// Sums of many terms of either sign: the error goes with the largest gradient, not with each.
void expect_reference_gradients(const BackwardProblem& problem) {
  BackwardProblem on_cpu = problem.with([](const JaggedTensor& x) { return to(x, Device::cpu()); });
  on_cpu.forward = problem.forward.on_cpu();
  const auto by_reference = [](const auto& run) {
    return with_context({.threads = 2, .kernels = Kernels::reference}, run);
  };
  if (problem.forward.options.alibi_slopes) {
    // A slope's gradient multiplies the output's rounding by every row's distances. Through the
    // log-sum-exp's cotangent, the reference starts from the same rounding.
    const JaggedTensor ours = to(problem.forward.run().output, Device::cpu());
    on_cpu.cotangent.lse = by_reference([&] {
      const auto wide = [](const JaggedTensor& x) { return to(x, DType::float32); };
      const JaggedTensor rounding = wide(on_cpu.forward.run().output) - wide(ours);
      return on_cpu.cotangent.lse + sum(wide(on_cpu.cotangent.output) * rounding, 3);
    });
  }
  const Items expected = by_reference([&] { return on_cpu.run(); });
  const Items found = problem.run();
  const auto share_of = [](DType dtype) {
    return dtype == DType::float32 ? 1e-5F : dtype == DType::float16 ? 0x1p-9F : 0x1p-6F;
  };
  for (size_t i = 0; i < expected.size(); ++i) {
    // A bias has a dtype of its own.
    const float share =
        std::max(share_of(problem.forward.query.dtype()), share_of(elements_of(found[i]).dtype()));
    const Floats ours = floats(elements_of(found[i]));
    const Floats theirs = floats(elements_of(expected[i]));
    ASSERT_EQ(ours.size(), theirs.size());
    // A slope's terms are weighed by distances, and cancel within each row.
    const bool of_slopes = i == 3 && problem.forward.options.alibi_slopes;
    float largest =
        of_slopes ? static_cast<float>(std::ranges::max(ints(problem.forward.key.lengths()))) : 1;
    for (const float x : theirs) largest = std::max(largest, std::abs(x));
    for (size_t j = 0; j < ours.size(); ++j) {
      if (ours[j] == theirs[j]) continue;
      ASSERT_NEAR(ours[j], theirs[j], share * largest) << "gradient " << i << ", element " << j;
    }
  }
}

JAGGED_TEST_ON(tuned_backends(), TunedBackward);

TEST_P(TunedBackward, MatchesTheReferenceOnRandomProblems) {
  for (uint32_t seed = 0; seed < 110 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed + (GetParam().lean ? 100 : 0));
    const BackwardProblem problem =
        BackwardProblem::of(seed < 60 ? random_problem(random) : random_variant(random), random);
    const bool scatter = random.one_in(2);
    expect_reference_gradients(problem.with(
        [&](const JaggedTensor& x) { return scatter ? random.scatter(x) : before_guard_page(x); }));
  }
}

TEST_P(TunedBackward, MatchesTheReferenceAtEveryHeadSizeAndPastABlockOfRows) {
  Random random(1);
  for (const DType dtype : kFloatDTypes) {
    for (const auto& [size, value_size] :
         {std::pair{32, 32}, {64, 64}, {96, 128}, {256, 1}, {1, 256}}) {
      SCOPED_TRACE(text(dtype) + " " + text(size));
      const Ints keys = {85, 5};
      expect_reference_gradients(
          BackwardProblem::of({random.normal({size == 256 ? 100 : 35, 5}, {2, size}, dtype),
                               random.normal(keys, {1, size}, dtype),
                               random.normal(keys, {1, value_size}, dtype),
                               {.causal = size != 256}},
                              random));
    }
  }
  const JaggedTensor x = random.normal(Ints{900}, {1, 16});
  expect_reference_gradients(BackwardProblem::of({x, x, x, {.window = {200, 10}}}, random));
}

// Short ungrouped heads are read and written in place, unless a mask leaves a row or a key unused.
// What all values share moves no weight, and must cancel although the logits are large.
TEST_P(TunedBackward, ALargeOffsetOfTheValuesCancels) {
  Random random(1);
  const auto draw = [&] { return random.normal(Ints{40}, {1, 64}); };
  const BackwardProblem plain = BackwardProblem::of({draw() * 100, draw(), draw()}, random);
  BackwardProblem offset = plain;
  offset.forward.value = plain.forward.value + 10;
  EXPECT_THAT(floats(elements_of(offset.run()[1])),
              testing::Pointwise(testing::FloatNear(0.02), floats(elements_of(plain.run()[1]))));
}

TEST_P(TunedBackward, ShortSequencesHaveTheSameBitsInPlaceAndCopied) {
  Random random(2);
  const Ints queries = {1, 7, 0, 9, 33, 96, 3, 97, 20};
  const Ints keys = {1, 7, 4, 0, 20, 64, 65, 64, 41};
  for (const auto& [size, options] : {std::pair<int64_t, AttentionOptions>{32, {}},
                                      {32, {.causal = true}},
                                      {32, {.window = {2, 1}}},
                                      {6, {}}}) {
    const int64_t head_size = size;
    const auto heads = [&](const Ints& lengths) { return random.normal(lengths, {3, head_size}); };
    const BackwardProblem problem =
        BackwardProblem::of({heads(queries), heads(keys), heads(keys), options}, random);
    expect_reference_gradients(problem.with(before_guard_page));
    const Items copied =
        problem.with([&](const JaggedTensor& x) { return random.scatter(x); }).run();
    EXPECT_TRUE(are_close(problem.run(), copied, 0));
  }
}

TEST_P(TunedBackward, BitsDependOnNeitherBatchNorThreadsNorLayout) {
  for (uint32_t seed = 1000; seed < 1024 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const BackwardProblem problem =
        BackwardProblem::of(seed < 1012 ? random_problem(random) : random_variant(random), random);
    const Items together = problem.run();
    for (int64_t i = 0; i < problem.forward.query.size(0); ++i) {
      const auto only = [&](const JaggedTensor& x) { return slice(x, 0, i, i + 1); };
      const BackwardProblem one{problem.forward.only(i),
                                {only(problem.cotangent.output), only(problem.cotangent.lse)}};
      const Items alone = one.with([&](const JaggedTensor& x) { return random.scatter(x); }).run();
      for (int j = 0; j < (problem.forward.shares_keys() ? 1 : 3); ++j)
        EXPECT_TRUE(same_bits(alone[j].batch(), only(together[j].batch())));
    }
  }
}

TEST_P(TunedBackward, ManySequencesShareKeysAndATable) {
  Random random(1);
  const JaggedTensor key = random.normal(Ints{9}, {2, 8});
  expect_reference_gradients(BackwardProblem::of(
      {random.normal(Ints(150, 2), {4, 8}), key, key, {.relative_bias = random.normal({4, 9})}},
      random));
}

TEST_P(TunedBackward, SharedKeysOfNoQueriesGetZero) {
  Random random(1);
  const JaggedTensor key = random.normal(Ints{5}, {1, 8});
  const Items gradients =
      BackwardProblem::of(
          {random.normal(Ints{}, {1, 8}), key, key, {.relative_bias = ones({1, 3})}}, random)
          .run();
  EXPECT_EQ(floats(gradients[1].batch()), Floats(40));
  EXPECT_EQ(floats(gradients[2].batch()), Floats(40));
  EXPECT_EQ(floats(gradients[3].dense()), Floats(3));
}

TEST_P(TunedBackward, NanStaysInItsSequence) {
  Random random(1);
  const auto batch = [&] { return random.normal({9, 90, 3}, {2, 16}); };
  const BackwardProblem problem =
      BackwardProblem::of({batch(), batch(), batch(), {.causal = true}}, random);
  const Items clean = problem.run();
  copy_(problem.forward.key[1][0], full({}, NAN));
  const Items poisoned = problem.run();
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(floats(poisoned[i].batch()[1]), testing::Contains(testing::IsNan()));
    EXPECT_TRUE(
        same_bits(slice(poisoned[i].batch(), 0, 0, {}, 2), slice(clean[i].batch(), 0, 0, {}, 2)));
  }
}

TEST_P(TunedBackward, KeysThatNoQuerySeesGetZeroWhateverTheyHold) {
  Random random(1);
  for (const auto& [queries, keys] : {std::pair{1, 6}, {8, 40}, {60, 200}}) {
    const JaggedTensor key = random.normal(Ints{keys}, {1, 16});
    copy_(slice(key[0], 0, 0, keys - queries - 3), full({}, NAN));
    expect_reference_gradients(BackwardProblem::of(
        {random.normal(Ints{queries}, {1, 16}), key, key, {.window = {3, 0}, .softcap = 9}},
        random));
  }
}

TEST(BackwardResources, AHeadThatThreadsShareHasTheSameBits) {
  Random random(1);
  const JaggedTensor key = random.normal(Ints{700}, {1, 24});
  for (const bool causal : {false, true}) {
    const BackwardProblem problem = BackwardProblem::of(
        {random.normal(Ints{450}, {3, 24}),
         key,
         key,
         {.causal = causal, .window = {.left = 300}, .alibi_slopes = tensor({0.1F, 0.01F, 0.0F})}},
        random);
    EXPECT_TRUE(are_close(with_context({.threads = 5}, [&] { return problem.run(); }),
                          with_context({}, [&] { return problem.run(); }), 0));
  }
}

TEST(BackwardResources, NoVariantsBitsDependOnTheThreads) {
  for (uint32_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const BackwardProblem problem = BackwardProblem::of(random_variant(random), random);
    EXPECT_TRUE(are_close(with_context({.threads = 16}, [&] { return problem.run(); }),
                          with_context({}, [&] { return problem.run(); }), 0));
  }
}

TEST(BackwardResources, OneLongSequenceOfOneHeadFeedsSixteenThreads) {
  const JaggedTensor x = from_dense(expand(zeros({64}), {1, 8192, 1, 64}));
  kernels::AttentionBackwardArgs args;
  args.forward.query_lengths = args.forward.key_lengths = lengths_of(x);
  args.forward.query = args.forward.key = args.forward.value = tokens(x);
  const kernels::cpu::BackwardPlan plan(args, 16, std::pmr::new_delete_resource());
  EXPECT_GE(plan.tasks.size(), 128);
  EXPECT_LE(plan.most_keys, 128);
}

TEST(BackwardResources, MemoryIsLinearInTheLength) {
  const auto peak = [](int64_t length) {
    Random random(1);
    const JaggedTensor x = random.normal(Ints{length}, {1, 16});
    const BackwardProblem problem =
        BackwardProblem::of({x,
                             x,
                             x,
                             {.key_ranges = key_ranges(x.ragged(), Ints(2 * length, 1)),
                              .relative_bias = zeros({1, 63})}},
                            random);
    Context context;
    const ContextScope scope(context);
    problem.run();
    return context.counters().peak_bytes_in_use;
  };
  EXPECT_LT(peak(2000), 4 * peak(500));
}

}  // namespace
}  // namespace jagged::test
