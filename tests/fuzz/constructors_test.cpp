// A constructor takes exactly what a plain reading of its rules allows, and reads what that says.

#include "tests/support/backends.h"
#include "tests/support/fuzzing.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

// Wide enough that the model itself never overflows.
__extension__ using Wide = __int128;

int64_t perhaps_wild(Random& random, int64_t value) {
  if (!random.one_in(12)) return value;
  return random.pick({-1, value - 1, value + 1, value + 3, INT32_MAX, int64_t{1} << 32,
                      int64_t{1} << 62, INT64_MAX, INT64_MIN});
}

template <class Result>
std::optional<Result> unless_refused(const std::function<Result()>& build) {
  try {
    Result result = build();
    synchronize();
    return result;
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

// Token t holds t + 1.
std::optional<Nested> plain_sequences(const Ints& offsets, const Ints& lengths, int64_t tokens) {
  if (offsets.front() < 0 || offsets.back() > tokens || !std::ranges::is_sorted(offsets)) return {};
  Nested all;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > offsets[i + 1] - offsets[i]) return {};
    Floats& sequence = all.emplace_back(lengths[i]);
    std::iota(sequence.begin(), sequence.end(), static_cast<float>(offsets[i] + 1));
  }
  return all;
}

// Gives whether the batch was valid.
bool build_batch(Random& random) {
  Ints offsets = {random.between(0, 2)};
  Ints lengths(random.between(0, 4));
  for (int64_t& length : lengths) {
    length = random.between(0, 3);
    offsets.push_back(offsets.back() + length + random.between(0, 1));
  }
  const int64_t tokens = offsets.back() + random.between(0, 1);
  for (int64_t& entry : offsets) entry = perhaps_wild(random, entry);
  for (int64_t& entry : lengths) entry = perhaps_wild(random, entry);
  const auto list = [](const Ints& entries) {
    return builds_raggeds_on_gpu() ? tensor(entries)
                                   : clone(Tensor::borrow(entries, {entries.size()}));
  };
  const auto narrowed = [](Wide x) { return static_cast<int64_t>(std::clamp<Wide>(x, -1, 1000)); };

  std::function<Ragged()> build = [=] {
    return Ragged::from_offsets(list(offsets), list(lengths));
  };
  if (const int64_t form = random.between(0, 2); form == 0) {
    build = [=] { return Ragged::from_offsets(list(offsets)); };
    for (size_t i = 0; i < lengths.size(); ++i)
      lengths[i] = narrowed(Wide{offsets[i + 1]} - offsets[i]);
  } else if (form == 1) {
    build = [=] { return Ragged::from_lengths(list(lengths)); };
    offsets = {0};
    for (const int64_t length : lengths) offsets.push_back(narrowed(Wide{offsets.back()} + length));
  }
  const std::optional<Nested> expected = plain_sequences(offsets, lengths, tokens);
  EXPECT_EQ(unless_refused<Nested>(
                [&] { return sequences(clone(JaggedTensor(counting({tokens}), build()))); }),
            expected)
      << testing::PrintToString(offsets) << testing::PrintToString(lengths) << " in " << tokens;
  return expected.has_value();
}

bool borrow_memory(Random& random) {
  Floats memory(random.between(1, 40));
  std::iota(memory.begin(), memory.end(), 0.0F);
  Ints sizes(random.between(1, 3));
  Ints strides;
  Wide last = 0;
  bool is_valid = true;
  for (int64_t& size : sizes) {
    // Never 0, since which strides an empty tensor may have is not promised.
    size = perhaps_wild(random, random.between(2, 4));
    strides.push_back(perhaps_wild(random, random.between(2, 9)));
    is_valid = is_valid && size > 0 && strides.back() >= 0;
    if (is_valid) last += Wide{size - 1} * strides.back();
    is_valid = is_valid && last < std::ssize(memory);
  }
  if (std::ranges::count(sizes, 1) > 0) return false;

  std::optional<Floats> expected;
  if (is_valid) expected = Floats{0};
  for (size_t dim = 0; is_valid && dim < sizes.size(); ++dim) {
    for (const float start : std::exchange(*expected, {})) {
      for (int64_t i = 0; i < sizes[dim]; ++i)
        expected->push_back(start + static_cast<float>(i * strides[dim]));
    }
  }
  const Shape shape(sizes.begin(), sizes.end());
  EXPECT_EQ(
      unless_refused<Floats>([&] { return floats(Tensor::borrow(memory, shape, {strides})); }),
      expected)
      << shape << " by " << testing::PrintToString(strides) << " in " << memory.size();
  return is_valid;
}

void expect_both_outcomes(uint64_t cases, bool (*run_case)(Random&)) {
  uint64_t valid = 0;
  cases = for_each_seed(cases, [&](uint64_t seed) {
    Random random(seed);
    valid += run_case(random) ? 1 : 0;
  });
  if (cases < 100) return;
  EXPECT_GT(valid, cases / 10);
  EXPECT_LT(valid, cases - cases / 10);
}

JAGGED_TEST_ON(devices(), ConstructorFuzz);

TEST_P(ConstructorFuzz, BatchesFromOffsetsAndLengths) {
  expect_both_outcomes(GetParam().cuda ? 150 : 3000, build_batch);
}

TEST(BorrowFuzz, TensorsFromSizesAndStrides) { expect_both_outcomes(3000, borrow_memory); }

}  // namespace
}  // namespace jagged::test
