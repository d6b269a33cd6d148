#include "tests/support/attention.h"

#include <algorithm>

#include "tests/support/backends.h"

namespace jagged::test {
namespace {

AttentionResult run_reference(Problem problem) {
  for (JaggedTensor* x : {&problem.query, &problem.key, &problem.value}) *x = to(*x, Device::cpu());
  for (auto* x : {&problem.options.alibi_slopes, &problem.options.sinks}) {
    if (*x) *x = to(**x, Device::cpu());
  }
  return with_context({.threads = 2, .kernels = Kernels::reference}, [&] { return problem.run(); });
}

float last_place(DType dtype) {
  return dtype == DType::float32 ? 0 : dtype == DType::float16 ? 0x1p-10F : 0x1p-7F;
}

// Tensor cores take the weights in 16 bits. Each is off by up to half a last place, so an output is
// off by at most that share of the weighted sum of its values' sizes.
Floats weight_rounding(Problem problem) {
  const DType dtype = problem.value.dtype();
  if (!problem.value.device().is_cuda() || dtype == DType::float32) return {};
  problem.value = clone(to(to(problem.value, Device::cpu()), DType::float32));
  auto* values = problem.value.values().mutable_data<float>();
  std::transform(values, values + problem.value.numel().value(), values,
                 [&](float value) { return std::abs(value) * last_place(dtype) / 2; });
  problem.query = to(problem.query, DType::float32);
  problem.key = to(problem.key, DType::float32);
  return floats(run_reference(problem).output);
}

// float32 error is relative to the size of what is summed, about 1 here. A 16-bit result may also
// fall on the other side of a rounding boundary.
void expect_close(const JaggedTensor& actual, const JaggedTensor& expected,
                  const Floats& slack = {}) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const float rounding = last_place(actual.dtype());
  const Floats ours = floats(actual);
  const Floats theirs = floats(expected);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i]) continue;
    const float size = std::abs(theirs[i]);
    ASSERT_TRUE(std::isfinite(size)) << ours[i] << " for " << theirs[i] << " at element " << i;
    ASSERT_NEAR(ours[i], theirs[i],
                1e-5F * std::max(size, 1.0F) + rounding * size + (slack.empty() ? 0 : slack[i]))
        << "element " << i;
  }
}

}  // namespace

Problem random_problem(Random& random) {
  const DType dtype = kFloatDTypes[random.pick({0, 0, 1, 2})];
  const bool long_keys = random.one_in(4);
  const int64_t kv_heads = random.pick({1, 2, 3});
  const int64_t heads = kv_heads * random.pick({1, 1, 1, 2, 3, 4});
  const int64_t size = random.one_in(3) ? random.between(1, 70) : random.pick({16, 32, 64, 80});
  const int64_t value_size = random.one_in(3) ? random.between(1, 70) : size;
  Ints queries;
  Ints keys;
  for (int64_t i = random.between(1, 4); i > 0; --i) {
    queries.push_back(
        random.between(0, long_keys ? random.pick({1, 4, 20}) : random.pick({4, 16, 50, 140})));
    keys.push_back(long_keys          ? random.between(400, 1100)
                   : random.one_in(2) ? queries.back()
                                      : random.between(0, random.pick({3, 50, 270})));
  }

  Problem problem{random.normal(queries, {heads, size}, dtype),
                  random.normal(keys, {kv_heads, size}, dtype),
                  random.normal(keys, {kv_heads, value_size}, dtype)};
  AttentionOptions& options = problem.options;
  options.causal = random.one_in(2);
  if (random.one_in(3)) options.alignment = Alignment::top_left;
  if (random.one_in(3)) options.window.left = random.pick({0, 1, 7, 40, 130, 700});
  if (random.one_in(4)) options.window.right = random.pick({0, 3, 130});
  if (random.one_in(4)) options.scale = static_cast<double>(random.between(-2, 2)) / 10;
  if (random.one_in(4)) options.softcap = static_cast<double>(random.pick({1, 30, 100'000}));
  if (random.one_in(4)) options.sinks = random.normal({heads});
  if (random.one_in(4)) {
    Floats slopes;
    for (int head = 0; head < heads; ++head)
      slopes.push_back(std::exp2(-4.0F - static_cast<float>(head)));
    options.alibi_slopes = tensor(slopes);
  }
  return problem;
}

void expect_matches_reference(const Problem& problem) {
  const AttentionResult actual = problem.run();
  const AttentionResult expected = run_reference(problem);
  expect_close(actual.output, expected.output, weight_rounding(problem));
  expect_close(actual.lse, expected.lse);
}

}  // namespace jagged::test
