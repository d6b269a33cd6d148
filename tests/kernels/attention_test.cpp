// The tuned attention kernels against the reference, and against themselves in other batches.

#include <algorithm>

#include "kernels/cpu/attention/plan.h"
#include "src/core/ragged/batch_arguments.h"
#include "tests/support/attention.h"
#include "tests/support/backends.h"

namespace jagged::test {
namespace {

JAGGED_TEST_ON(with_hopper(tuned_backends()), TunedAttention);

void match_random_problems(Problem (*draw)(Random&), uint32_t count) {
  for (uint32_t seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Problem problem = draw(random);
    const bool scatter = random.one_in(2);
    expect_matches_reference(problem.with(
        [&](const JaggedTensor& x) { return scatter ? random.scatter(x) : before_guard_page(x); }));
  }
}

TEST_P(TunedAttention, MatchesTheReferenceOnRandomProblems) {
  match_random_problems(random_problem, 250);
}

TEST_P(TunedAttention, MatchesTheReferenceOnRandomVariants) {
  match_random_problems(random_variant, 150);
}

TEST_P(TunedAttention, MatchesTheReferenceOnModelShapesAndAtTheLimits) {
  Random random(1);
  for (const Ints& shape : {Ints{24, 8, 80, 80},
                            {24, 4, 96, 96},
                            {2, 1, 256, 256},
                            {2, 2, 192, 128},
                            {4, 1, 576, 512},
                            {2, 1, 512, 512},
                            {1, 1, 257, 576},
                            {2, 2, 1, 256},
                            {2, 2, 255, 1},
                            {71, 1, 64, 64},
                            {130, 130, 8, 8}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const Ints keys = {130, 4, 48, 5, 60};
    expect_matches_reference({random.normal({1, 4, 48, 5, 60}, {shape[0], shape[2]}),
                              random.normal(keys, {shape[1], shape[2]}),
                              random.normal(keys, {shape[1], shape[3]}),
                              {.causal = true}});
  }
  const JaggedTensor x = random.normal(Ints{900}, {1, 16});
  expect_matches_reference({x, x, x});
}

// The short kernel takes these rows in pieces. With more queries than keys, the first pieces are
// blind.
TEST_P(TunedAttention, ManyRowsOnFewKeysMatchTheReferenceAtAnyThreadCount) {
  Random random(3);
  for (const Ints& shape : {Ints{14, 2, 64}, {8, 1, 256}, {9, 3, 26}, {3, 3, 10}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const Ints keys = {48, 17, 3, 20};
    const Problem problem{before_guard_page(random.normal({48, 17, 45, 110}, {shape[0], shape[2]})),
                          random.normal(keys, {shape[1], shape[2]}),
                          random.normal(keys, {shape[1], shape[2]}),
                          {.causal = true}};
    expect_matches_reference(problem);
    EXPECT_TRUE(same_bits(with_context({.threads = 1}, [&] { return problem.run().output; }),
                          with_context({.threads = 7}, [&] { return problem.run().output; })));
  }
}

// As in speculative decoding. The heads go together, in as many groups as the workspace needs.
TEST_P(TunedAttention, FewQueriesOnLongKeysMatchTheReferenceAtAnyThreadCount) {
  Random random(2);
  for (const Ints& shape : {Ints{32, 8, 128}, {21, 21, 40}, {10, 5, 256}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const Ints keys = {300, 49, 135};
    const Problem problem{random.normal({5, 13, 12}, {shape[0], shape[2]}),
                          before_guard_page(random.normal(keys, {shape[1], shape[2]})),
                          before_guard_page(random.normal(keys, {shape[1], shape[2]})),
                          {.causal = true}};
    expect_matches_reference(problem);
    EXPECT_TRUE(same_bits(with_context({.threads = 1}, [&] { return problem.run().output; }),
                          with_context({.threads = 7}, [&] { return problem.run().output; })));
  }
}

TEST_P(TunedAttention, BitsDependOnNeitherBatchNorThreadsNorLayout) {
  for (uint32_t seed = 1000; seed < 1100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Problem problem = seed < 1060 ? random_problem(random) : random_variant(random);
    const AttentionResult together = with_context({.threads = 7}, [&] { return problem.run(); });
    for (int64_t i = 0; i < problem.query.size(0); ++i) {
      const AttentionResult alone = with_context({}, [&] { return problem.only(i).run(); });
      EXPECT_TRUE(same_bits(alone.output, slice(together.output, 0, i, i + 1)));
      EXPECT_TRUE(same_bits(alone.lse, slice(together.lse, 0, i, i + 1)));
    }
    Problem moved = problem.with([&](const JaggedTensor& x) { return random.scatter(x); });
    const JaggedTensor out = random.scatter(together.output);
    copy_(out, JaggedTensor(zeros(together.output.values().sizes()), together.output.ragged()));
    moved.options.out = out;
    moved.run();
    EXPECT_TRUE(same_bits(out, together.output));
  }
}

TEST_P(TunedAttention, ASequenceHasTheSameBitsAloneAmongShortOnesAndBesideALongOne) {
  Random random(1);
  const auto sequence = [&](int64_t length) { return random.normal({length, 2, 16}); };
  const auto middle = [](const std::vector<Tensor>& batch) {
    const JaggedTensor x = from_sequences(batch);
    return slice(scaled_dot_product_attention(x, x, x), 0, batch.size() / 2, batch.size() / 2 + 1);
  };
  const Tensor own = sequence(130);
  EXPECT_TRUE(same_bits(middle({own}), middle({sequence(3), own, sequence(9)})));
  EXPECT_TRUE(same_bits(middle({own}), middle({sequence(2048), own})));
}

TEST_P(TunedAttention, NanShowsInItsOwnSequenceAndNoOther) {
  Random random(1);
  for (const auto& [queries, keys] : {std::pair{1, 5}, {9, 9}, {70, 200}, {2, 1200}}) {
    for (const auto member : {&Problem::query, &Problem::key, &Problem::value}) {
      for (const AttentionOptions& options :
           {AttentionOptions{}, AttentionOptions{.causal = true, .softcap = 5}}) {
        const Problem problem{random.normal(Ints(3, queries), {2, 16}),
                              random.normal(Ints(3, keys), {2, 16}),
                              random.normal(Ints(3, keys), {2, 16}), options};
        const JaggedTensor clean = problem.run().output;
        copy_((problem.*member)[1][0][0][0], full({}, NAN));
        const JaggedTensor poisoned = problem.run().output;
        EXPECT_THAT(floats(poisoned[1]), testing::Contains(testing::IsNan()));
        EXPECT_TRUE(same_bits(slice(poisoned, 0, 0, {}, 2), slice(clean, 0, 0, {}, 2)));
      }
    }
  }
}

TEST_P(TunedAttention, ReadsNothingPastTheLastToken) {
  for (const int64_t length : {1, 6, 13, 48, 70}) {
    for (const int64_t size : {2, 5, 16}) {
      const JaggedTensor x = before_guard_page(Random(1).normal(Ints{length}, {1, size}));
      expect_matches_reference({x, x, x});
    }
  }
}

TEST_P(TunedAttention, NeverReadsKeysThatNoQuerySees) {
  for (const auto& [queries, keys] : {std::pair{2, 40}, {8, 40}, {60, 200}}) {
    const JaggedTensor key = Random(1).normal(Ints{keys}, {1, 16});
    copy_(slice(key[0], 0, 0, keys - queries - 3), full({}, NAN));
    expect_matches_reference(
        {Random(2).normal(Ints{queries}, {1, 16}), key, key, {.window = {3, 0}}});
  }
}

TEST_P(TunedAttention, SkipsTheBlocksBetweenRanges) {
  for (const int64_t queries : {1, 70}) {
    const JaggedTensor key = Random(1).normal(Ints{700}, {1, 16});
    copy_(slice(key[0], 0, 128, 640), full({}, NAN));
    const JaggedTensor query = Random(2).normal(Ints{queries}, {1, 16});
    Ints bounds;
    for (int64_t i = 0; i < queries; ++i)
      bounds.insert(bounds.end(), {0, 100, 650 + i / 2, 651 + i / 2});
    expect_matches_reference(
        {query, key, key, {.key_ranges = key_ranges(query.ragged(), bounds, 2)}});
  }
}

TEST_P(TunedAttention, PackedDocumentsOfEverySizeKeepTheirPositions) {
  Random random(1);
  Ints bounds;
  int64_t length = 0;
  for (const int64_t size : {1, 30, 2, 200, 7, 48, 49, 1}) {
    for (int64_t i = 0; i < size; ++i) bounds.insert(bounds.end(), {length, length + size});
    length += size;
  }
  const auto batch = [&](int64_t heads) { return random.normal({0, length}, {heads, 16}); };
  for (const bool causal : {false, true}) {
    Problem problem{
        batch(4), batch(2), batch(2), {.causal = causal, .relative_bias = random.normal({4, 99})}};
    problem.options.key_ranges = key_ranges(problem.query.ragged(), bounds);
    problem.options.bias = random_bias(problem, 4, DType::float32, random);
    expect_matches_reference(problem);
  }
}

TEST(AttentionResources, ScratchDoesNotGrowWithTheLength) {
  const auto scratch = [](int64_t length, bool has_variant) {
    const JaggedTensor x = Random(1).normal(Ints{length}, {1, 16});
    AttentionOptions options{.out = clone(x)};
    if (has_variant) {
      options.key_ranges = key_ranges(x.ragged(), Ints(2 * length, 1));
      options.relative_bias = zeros({1, 63});
    }
    Context context;
    const ContextScope scope(context);
    scaled_dot_product_attention(x, x, x, options);
    return context.counters().peak_bytes_in_use;
  };
  // Both fill a worker's 384 rows.
  for (const bool has_variant : {false, true}) {
    EXPECT_EQ(scratch(2000, has_variant), scratch(400, has_variant));
    EXPECT_LT(scratch(2000, has_variant), 200'000);
  }
}

TEST(AttentionResources, PartialResultsOnSharedKeysDoNotGrowWithTheBatch) {
  Random random(1);
  const JaggedTensor key = random.normal(Ints{513}, {1, 1});
  const JaggedTensor value = random.normal(Ints{513}, {1, 512});
  // Two chunks for each query, of which the ranges leave a key each.
  const JaggedTensor query = random.normal(Ints(10'000, 1), {1, 1});
  Ints bounds;
  for (int i = 0; i < 10'000; ++i) bounds.insert(bounds.end(), {0, 1, 512, 513});
  const Problem problem{query, key, value, {.key_ranges = key_ranges(query.ragged(), bounds, 2)}};
  Context context;
  const ContextScope scope(context);
  const JaggedTensor output = problem.run().output;
  EXPECT_LT(context.counters().peak_bytes_in_use, 2.5 * 10'000 * 512 * 4);
  for (const int64_t i : {0, 4095, 4096, 9999}) {
    EXPECT_TRUE(same_bits(slice(output, 0, i, i + 1), problem.only(i).run().output));
  }
}

TEST(AttentionResources, OneLongSequenceOfOneHeadFeedsSixteenThreads) {
  for (const auto& [queries, keys] : {std::pair{8192, 8192}, {1, 100'000}, {100, 100'000}}) {
    const auto head = [](int64_t length) {
      return from_dense(expand(zeros({64}), {1, length, 1, 64}));
    };
    const JaggedTensor query = head(queries);
    const JaggedTensor key = head(keys);
    const kernels::AttentionArgs args{.query_lengths = lengths_of(query),
                                      .key_lengths = lengths_of(key),
                                      .query = tokens(query),
                                      .key = tokens(key),
                                      .value = tokens(key),
                                      .output = {},
                                      .variant = {.visibility = {.right = 0}}};
    std::pmr::memory_resource* memory = std::pmr::new_delete_resource();
    const kernels::cpu::AttentionPlan plan(args, {args, memory}, {0, 1}, 16, memory);
    double total = 0;
    for (const auto& task : plan.tasks) total += task.cost;
    EXPECT_LT(plan.tasks.front().cost, total / 64);
    EXPECT_TRUE(
        std::ranges::is_sorted(plan.tasks, std::greater(), &kernels::cpu::AttentionTask::cost));
  }
}

}  // namespace
}  // namespace jagged::test
