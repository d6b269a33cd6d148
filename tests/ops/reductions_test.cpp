#include <limits>
#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"
#include "tests/table/items.h"

namespace jagged::test {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::IsNan;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

JAGGED_TEST_ON(all_backends(), Reductions);

template <class T = float>
JaggedTensor batch_of(const std::vector<T>& elements, const Ints& lengths) {
  const Ragged ragged = builds_raggeds_on_gpu() ? Ragged::from_lengths(tensor(lengths))
                                                : Ragged::from_lengths(lengths);
  return {tensor(elements), ragged};
}

TEST_P(Reductions, HolesAndSpareTokensDoNotCount) {
  const JaggedTensor x(tensor({1, 2, 100, 3, 100}),
                       Ragged::from_offsets(tensor(Ints{0, 3, 5}), tensor(Ints{2, 1})));
  EXPECT_EQ(floats(sum(x)), Floats{6});
  EXPECT_EQ(floats(mean(x)), Floats{2});
  EXPECT_EQ(floats(max(x)), Floats{3});
  EXPECT_EQ(ints(argmax(x)), Ints{2});
  EXPECT_EQ(sum(x).dim(), 0);
  EXPECT_EQ(floats(sum(JaggedTensor(counting({6}), Ragged::from_offsets({0, 2, 4})))), Floats{10});
}

TEST_P(Reductions, EachFormHasItsShape) {
  const JaggedTensor x = counting({2, 1}, {2});
  EXPECT_EQ(sequences(sum(x, -1)), (Nested{{3, 7}, {11}}));
  EXPECT_EQ(sum(x, 2, {.keepdim = true}).sizes(), (Shape{2, x.size(1), 1}));
  EXPECT_EQ(floats(mean(x, kRaggedDim)), (Floats{2, 3, 5, 6}));
  EXPECT_EQ(mean(x, kRaggedDim, {.keepdim = true}).sizes(), (Shape{2, 1, 2}));
  const JaggedTensor swapped = transpose(x, 1, 2);
  EXPECT_EQ(sequences(sum(swapped, 1)), (Nested{{3, 7}, {11}}));
  EXPECT_EQ(max(swapped, kRaggedDim, {.keepdim = true}).sizes(), (Shape{2, 2, 1}));
  EXPECT_EQ(sequences(cumsum(swapped, kRaggedDim)), (Nested{{1, 4, 2, 6}, {5, 6}}));
}

TEST_P(Reductions, AnIndexIntoAllElementsFollowsTheCallersOrder) {
  const auto transposed = [](const Floats& elements, const Ints& lengths, int64_t width) {
    const Ragged ragged = builds_raggeds_on_gpu() ? Ragged::from_lengths(tensor(lengths))
                                                  : Ragged::from_lengths(lengths);
    const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    return transpose(JaggedTensor(tensor(elements, {tokens, width}), ragged), 1, 2);
  };
  EXPECT_EQ(ints(argmax(transposed({0, 9, 1, 2}, {2}, 2))), Ints{2});
  // As [5, 5], [] and [4, 0, 0, 3]: the first of the zeros is the later one in memory.
  EXPECT_EQ(ints(argmin(transposed({5, 5, 4, 0, 0, 3}, {1, 0, 2}, 2))), Ints{3});
  EXPECT_EQ(ints(argmax(transposed({9, kNaN, kNaN, 9}, {2}, 2))), Ints{1});
  EXPECT_EQ(ints(argmax(transposed({}, {0, 0}, 2))), Ints{-1});
  EXPECT_EQ(ints(argmax(transposed({}, {}, 2))), Ints{-1});
  EXPECT_EQ(ints(argmax(transposed({}, {2}, 0))), Ints{-1});
  EXPECT_EQ(ints(argmax(transpose(counting({2}, {2, 0}), 1, 2))), Ints{-1});
}

TEST_P(Reductions, EmptySequencesGiveIdentities) {
  const JaggedTensor x = batch_of({4, 2}, {0, 2, 0});
  EXPECT_EQ(floats(sum(x, kRaggedDim)), (Floats{0, 6, 0}));
  EXPECT_THAT(floats(mean(x, kRaggedDim)), is_near({kNaN, 3, kNaN}));
  EXPECT_EQ(floats(max(x, kRaggedDim)), (Floats{-kInf, 4, -kInf}));
  EXPECT_EQ(floats(min(to(x, DType::float16), kRaggedDim)), (Floats{kInf, 2, kInf}));
  EXPECT_EQ(ints(argmin(x, kRaggedDim)), (Ints{-1, 1, -1}));
  EXPECT_EQ(ints(max(to(x, DType::int32), kRaggedDim)), (Ints{INT32_MIN, 4, INT32_MIN}));
  EXPECT_EQ(ints(min(to(x, DType::int64), kRaggedDim)), (Ints{INT64_MAX, 2, INT64_MAX}));
  EXPECT_EQ(ints(max(to(x, DType::boolean), kRaggedDim)), (Ints{0, 1, 0}));
  EXPECT_EQ(ints(min(to(x, DType::boolean), kRaggedDim)), (Ints{1, 1, 1}));
}

TEST_P(Reductions, NaNWinsAndTiesGoToTheFirst) {
  const JaggedTensor x = batch_of({1, kNaN, kInf, kNaN, 5, 2, 5, 2, -0.0, 0, -kInf}, {4, 4, 2, 1});
  for (const int64_t width : {1, 9}) {
    const JaggedTensor wide = expand(unsqueeze(x, 2), {-1, -1, width});
    EXPECT_THAT(floats(select(max(wide, kRaggedDim), 1, -1)), is_near({kNaN, 5, 0, -kInf}));
    EXPECT_THAT(floats(select(min(wide, kRaggedDim), 1, 0)), is_near({kNaN, 2, 0, -kInf}));
    EXPECT_EQ(ints(select(argmax(wide, kRaggedDim), 1, 0)), (Ints{1, 0, 0, 0}));
    EXPECT_EQ(ints(select(argmin(wide, kRaggedDim), 1, -1)), (Ints{1, 1, 0, 0}));
  }
}

TEST_P(Reductions, IntegersStayExact) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_EQ(ints(sum(tensor(Ints{kLarge, 1}))), Ints{kLarge + 1});
  EXPECT_EQ(ints(argmax(tensor(Ints{kLarge, kLarge + 1}))), Ints{1});
  EXPECT_EQ(ints(sum(tensor(Ints{INT64_MAX, 1}))), Ints{INT64_MIN});
  EXPECT_EQ(ints(cumsum(full({2}, INT32_MAX, DType::int32), 0)), (Ints{2147483647, 4294967294}));
  EXPECT_EQ(ints(sum(full({300}, true, DType::boolean))), Ints{300});
  EXPECT_EQ(ints(topk(tensor(Ints{INT64_MIN, INT64_MAX, INT64_MIN}), 3).indices), (Ints{1, 0, 2}));
}

TEST_P(Reductions, LongSumsStayAccurate) {
  const Tensor tenths = full({300'000}, 0.1F);
  EXPECT_EQ(floats(sum(tenths)), Floats{30'000});
  EXPECT_EQ(floats(mean(view(tenths, {-1, 3}), 0)), Floats(3, 0.1F));
  EXPECT_EQ(floats(sum(full({4096}, 1, DType::bfloat16))), Floats{4096});
  EXPECT_EQ(floats(mean(full({8}, 60'000, DType::float16))), Floats{60'000});
}

TEST_P(Reductions, SumsComeBackFromPastTheLargestFloat) {
  const Tensor x = tensor<float>({3e38, 3e38, -3e38, -3e38});
  EXPECT_EQ(floats(cumsum(x, 0)), (Floats{3e38, kInf, 3e38, 0}));
  EXPECT_EQ(floats(sum(slice(x, 0, 0, 3))), Floats{3e38});
  EXPECT_EQ(floats(mean(full({3000}, 3e38))), Floats{3e38});
  EXPECT_EQ(floats(mean(tensor({1, kInf}))), Floats{kInf});
  EXPECT_EQ(floats(sum(tensor<float>({1e8, 1, -1e8}))), Floats{1});
  EXPECT_EQ(floats(sum(tensor<float>({0x1p-149, 0x1p-149}))), Floats{0x1p-148});
}

TEST_P(Reductions, TopKSortsAndKeepsWhatShortSequencesHave) {
  const JaggedTensor x = batch_of({2, 7, kNaN, 7, 1, 4, -kInf, 3}, {5, 0, 1, 2});
  const auto [values, indices] = topk(x, 3, kRaggedDim);
  EXPECT_EQ(ints(values.lengths()), (Ints{3, 0, 1, 2}));
  EXPECT_THAT(floats(values), is_near({kNaN, 7, 7, 4, 3, -kInf}));
  EXPECT_EQ(sequences(indices), (Nested{{2, 1, 3}, {}, {0}, {1, 0}}));
  EXPECT_EQ(sequences(topk(x, INT64_MAX, 1, {.largest = false}).indices),
            (Nested{{4, 0, 1, 3, 2}, {}, {0}, {0, 1}}));
  EXPECT_EQ(ints(topk(x, 0, kRaggedDim).values.lengths()), Ints(4, 0));
}

TEST_P(Reductions, SoftmaxTakesInfinitiesAndLargeValues) {
  const JaggedTensor x =
      batch_of({1000, -kInf, 1000, -kInf, -kInf, kInf, 0, kNaN, 0, -200, 0}, {3, 2, 0, 2, 2, 2});
  EXPECT_THAT(floats(softmax(x, kRaggedDim)),
              is_near({0.5, 0, 0.5, kNaN, kNaN, kNaN, kNaN, kNaN, kNaN, 0, 1}));
  EXPECT_THAT(floats(log_softmax(x, kRaggedDim)), is_near({-0.6931472, -kInf, -0.6931472, kNaN,
                                                           kNaN, kNaN, kNaN, kNaN, kNaN, -200, 0}));
}

TEST_P(Reductions, SoftmaxSkipsChunksThatAreAllMasked) {
  const Tensor x = full({2100, 128}, -kInf);
  copy_(slice(x, 0, -2), full({}, -500));
  const Tensor y = softmax(x, 0);
  EXPECT_THAT(floats(slice(y, 0, 0, -2)), Each(0));
  EXPECT_THAT(floats(slice(y, 0, -2)), Each(0.5));
}

TEST_P(Reductions, NaNInAnyChunkWins) {
  const Tensor x = zeros({600, 128});
  copy_(x[300][0], full({}, kNaN));
  copy_(x[599], full({}, kNaN));
  copy_(x[599][2], full({}, 0));
  EXPECT_EQ(ints(slice(argmax(x, 0), 0, 0, 3)), (Ints{300, 599, 0}));
  EXPECT_THAT(floats(slice(min(x, 0), 0, 0, 3)), is_near({kNaN, kNaN, 0}));
}

TEST_P(Reductions, NormsDoNotCancelOrOverflow) {
  // The mean, 2^23 + 1.5, is no float.
  const Tensor far = tensor({8388608, 8388609, 8388610, 8388611});
  EXPECT_THAT(floats(layer_norm(far, {}, {}, {.eps = 0})),
              is_near({-1.3416408, -0.4472136, 0.4472136, 1.3416408}));
  EXPECT_THAT(floats(layer_norm(full({37}, 0.1F), {}, full({37}, 2))), Each(FloatNear(2, 1e-6)));
  EXPECT_THAT(floats(layer_norm(tensor({1, kInf}))), Each(IsNan()));
  EXPECT_THAT(floats(layer_norm(tensor({1e30, 3e30}))), is_near({-1, 1}));
  EXPECT_THAT(floats(rms_norm(tensor({1e30, -1e30}))), is_near({1, -1}));
  EXPECT_THAT(floats(rms_norm(tensor({1, 7}), tensor({10, -1}), {.eps = 0})), is_near({2, -1.4}));
  EXPECT_THAT(floats(normalize(tensor({3, 4, 0, 0, 3e30, 4e30, kNaN, 1}, {4, 2}))),
              is_near({0.6, 0.8, 0, 0, 0.6, 0.8, kNaN, kNaN}));
  EXPECT_THAT(floats(normalize(tensor({0x3p-140, 0x4p-140}), {.eps = 0})), is_near({0.6, 0.8}));
  EXPECT_THAT(floats(normalize(full({4}, 3e38))), is_near({0.5, 0.5, 0.5, 0.5}));
  EXPECT_THAT(floats(normalize(tensor({3, 4}), {.eps = 10})), is_near({0.3, 0.4}));
}

TEST_P(Reductions, NormsTakeTheWholeRangeOfFloats) {
  const Tensor rows = tensor<float>({3e38, -3e38, -3e38, -3e38, 1, -1, -1, -1,  //
                                     3e-30, 1e-30, 1e-30, 1e-30, 0x1p-140, 0, 0, 0},
                                    {4, 4});
  const Tensor normed = layer_norm(rows, {}, {}, {.eps = 0});
  for (int64_t row = 0; row < 4; ++row) {
    EXPECT_THAT(floats(normed[row]), is_near({1.7320508, -0.5773503, -0.5773503, -0.5773503}));
  }
  for (const float same : {1e10F, 1e20F, 3e38F}) {
    EXPECT_THAT(floats(layer_norm(full({1100}, same))), Each(0)) << same;
  }
  EXPECT_THAT(floats(rms_norm(tensor<float>({1e-30, -1e-30}), {}, {.eps = 3e-60})),
              is_near({0.5, -0.5}));
  EXPECT_THAT(floats(normalize(tensor<float>({3e-30, 0}), {.eps = 1e-29})), is_near({0.3, 0}));
  EXPECT_THAT(floats(normalize(zeros({2}), {.eps = 1e-50})), Each(0));
}

JAGGED_TEST_ON(devices(), LargeReductions);

Items along_sequences(const JaggedTensor& x) {
  Items results = {sum(x, kRaggedDim), max(x, kRaggedDim), argmin(x, kRaggedDim),
                   cumsum(x, kRaggedDim)};
  if (is_floating_point(x.dtype())) {
    results.insert(results.end(),
                   {softmax(x, kRaggedDim), log_softmax(x, kRaggedDim), normalize(x, {.dim = 1})});
  }
  if (x.size(2) < 4) results.emplace_back(topk(x, 40, kRaggedDim).indices);
  for (Item& result : results) result.follows_batch = true;
  return results;
}

template <class Function>
Items on_reference(const JaggedTensor& x, const Function& function) {
  const JaggedTensor host = to(x, Device::cpu());
  return with_context({.kernels = Kernels::reference}, [&] { return function(host); });
}

TEST_P(LargeReductions, SplitSequencesMatchTheReferenceAndThemselvesAlone) {
  Random random(1);
  const bool on_gpu = current_device().is_cuda();
  for (const auto& [width, dtype] :
       {std::pair(1, DType::float32), std::pair(3, DType::int32), std::pair(6, DType::float32),
        std::pair(1030, DType::bfloat16)}) {
    SCOPED_TRACE(width);
    // A little over the longest chunk of any kernel.
    const int64_t length = on_gpu ? 8200 / width + 130 : 132'000 / width + 3;
    const JaggedTensor x = to(random.normal({0, length, 3, 0, 2 * length, 1}, {width}), dtype);
    const Items results = along_sequences(x);
    EXPECT_TRUE(are_close(results, on_reference(x, along_sequences), 2e-6));
    EXPECT_TRUE(are_close(along_sequences(slice(x, 0, 4, 5)), sequence_of(results, 4), 0));
    if (on_gpu) continue;
    EXPECT_TRUE(are_close(with_context({}, [&] { return along_sequences(x); }), results, 0));
  }
}

TEST(ReductionsOnCpu, ThreadsShareManyTinySequences) {
  Random random(5);
  Ints lengths(15'000);
  for (int64_t& length : lengths) length = random.between(0, 10);
  const JaggedTensor x = random.normal(lengths, {1});
  const Items results = with_context({.threads = 3}, [&] { return along_sequences(x); });
  EXPECT_TRUE(are_close(results, along_sequences(x), 0));
  EXPECT_TRUE(are_close(results, on_reference(x, along_sequences), 2e-6));
}

TEST_P(LargeReductions, TopKTakesALargeKWithTies) {
  const auto both_ends = [](const JaggedTensor& x) -> Items {
    const auto [values, indices] = topk(x, 300, kRaggedDim);
    return {values, indices, topk(x, 257, kRaggedDim, {.largest = false}).indices};
  };
  const JaggedTensor x = Random(2).normal({700, 0, 280}, {1});
  for (const DType dtype : {DType::bfloat16, DType::int32}) {
    EXPECT_TRUE(are_close(both_ends(to(x, dtype)), on_reference(to(x, dtype), both_ends), 0));
  }
}

// One long column takes two rounds of merging, and many columns take the warps' lists.
TEST_P(LargeReductions, TopKMergesTheChunksOfALargeVocabulary) {
  for (const auto& [length, width, k] : {std::array{9300, 1, 50}, {9300, 1, 1500}, {4200, 12, 3}}) {
    const auto best = [k = k](const JaggedTensor& x) -> Items {
      const auto [values, indices] = topk(x, k, kRaggedDim);
      return {values, indices};
    };
    const JaggedTensor x = Random(k).normal({2, length, 1100}, {width}, DType::bfloat16);
    EXPECT_TRUE(are_close(best(x), on_reference(x, best), 0)) << k;
  }
}

TEST_P(LargeReductions, NormalizeMergesChunksOfAnySize) {
  const JaggedTensor x = Random(3).normal({17'000}, {1});
  const auto unit = [](const JaggedTensor& y) -> Items { return {normalize(y, {.dim = 1}) * 50}; };
  for (const float size : {1e-30F, 1e13F, 1e30F}) {
    copy_(slice(x.values(), 0, 0, 8192), Random(4).normal({8192, 1}) * size);
    EXPECT_TRUE(are_close(unit(x), on_reference(x, unit), 2e-6)) << size;
  }
}

TEST_P(LargeReductions, IndexAddTakesFrequentIds) {
  Random random(6);
  Ints ids(1500);
  Floats expected(7, 1);
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = i < 128 ? 1 : i < 384 ? 5 : random.pick({0, 2, 2, 2, 2, 2, 6});
    expected[ids[i]] += static_cast<float>(i + 1);
  }
  const Tensor source = expand(counting({1, 1500, 1}), {2, 1500, 3});
  const Tensor sums = index_add(ones({2, 7, 3}), 1, tensor(ids), source);
  EXPECT_EQ(floats(select(sums[0], 1, 0)), expected);
  EXPECT_EQ(floats(select(sums[1], 1, 2)), expected);
}

TEST_P(LargeReductions, LayerNormTakesLongRows) {
  const auto norms = [](const JaggedTensor& x) -> Items { return {layer_norm(x), rms_norm(x)}; };
  const JaggedTensor x = Random(3).normal({2}, {20'001});
  EXPECT_TRUE(are_close(norms(x), on_reference(x, norms), 2e-6));
}

JAGGED_TEST_ON(simd_backends(), SimdReductions);

TEST_P(SimdReductions, PartialVectorsStopAtTheEndOfTheValues) {
  for (const int64_t width : {1, 2, 3, 17}) {
    const JaggedTensor x = Random(4).normal({5, 1, 50, 2, 1}, {width});
    const JaggedTensor guarded = before_guard_page(x);
    EXPECT_TRUE(are_close(along_sequences(guarded), along_sequences(x), 0));
    EXPECT_TRUE(same_bits(layer_norm(guarded), layer_norm(x)));
  }
}

// Whole and overlapping vectors of columns, lists that do not fill, and a sequence in chunks.
TEST_P(SimdReductions, TopKOfManyColumnsOrdersTiesZerosAndNaN) {
  Random random(7);
  const Floats kinds = {0.0F, -0.0F, 1, 1, -1, 2.5F, 1e-40F, kInf, -kInf, kNaN, -kNaN};
  for (const auto& [width, dtype] : {std::pair(16, DType::float32), std::pair(37, DType::float16),
                                     std::pair(1030, DType::bfloat16)}) {
    const JaggedTensor noise = random.normal({3, 0, 17, 33, 1, 140'000 / width}, {width});
    Floats values = floats(noise);
    for (float& value : values) {
      if (random.between(0, 20) == 0) value = kinds[random.between(0, std::ssize(kinds) - 1)];
    }
    copy_(noise.values(), reshape(tensor(values), {-1, width}));
    const JaggedTensor x = before_guard_page(to(noise, dtype));
    for (const auto& [k, largest] : {std::pair(1, true), {10, false}, {10, true}, {32, false}}) {
      const auto best = [&, k = k, largest = largest] {
        return topk(x, k, kRaggedDim, {.largest = largest});
      };
      const auto [ours, our_rows] = best();
      const auto [right, right_rows] = with_context({.kernels = Kernels::reference}, best);
      EXPECT_TRUE(same_bits(our_rows, right_rows)) << width << " " << k;
      EXPECT_TRUE(same_bits(ours, right)) << width << " " << k;
    }
  }
}

TEST(ReductionsOnCpu, SumOfSequencesNeedsNoTemporary) {
  const JaggedTensor x = counting(Ints(64, 8), {32});
  Context context;
  const ContextScope scope(context);
  sum(x, kRaggedDim);
  EXPECT_EQ(context.counters().peak_bytes_in_use, 64 * 32 * 4);
}

}  // namespace
}  // namespace jagged::test
