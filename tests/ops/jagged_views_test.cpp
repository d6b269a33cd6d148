#include <algorithm>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

JAGGED_TEST_ON(devices(), JaggedViews);

Shape min_and_max(const JaggedTensor& x) { return {x.min_seqlen(), x.max_seqlen()}; }

TEST(HostViews, OneOfAMillionSequencesIsAViewThatCostsNoMemoryOrKernel) {
  const JaggedTensor x = counting(Ints(1'000'000, 2), {});
  Context context;
  const ContextScope scope(context);
  EXPECT_EQ(x[765'432].data<float>(), x.values().data<float>() + 1'530'864);
  EXPECT_EQ(x[-1].sizes(), Shape{2});
  EXPECT_EQ(context.counters().peak_bytes_in_use + context.counters().kernel_launches, 0);
  EXPECT_INVALID(x[1'000'000], "out of range");
}

TEST_P(JaggedViews, ARangeOfSequencesHasItsOwnMinAndMax) {
  const JaggedTensor x = counting({5, 1, 2, 0}, {});
  const JaggedTensor middle = slice(x, 0, 1, 3);
  EXPECT_EQ(sequences(middle), (Nested{{6}, {7, 8}}));
  EXPECT_EQ(min_and_max(middle), (Shape{1, 2}));
  EXPECT_TRUE(middle.is_contiguous());
  EXPECT_EQ(middle.values().data(), x[1].data());
  EXPECT_EQ(sequences(slice(x, 0, 0, {}, 2)), (Nested{{1, 2, 3, 4, 5}, {7, 8}}));
  EXPECT_EQ(slice(x, 0, 9).size(0), 0);
  EXPECT_EQ(sequences(split(x, 3)[1]), Nested{{}});
}

TEST_P(JaggedViews, SlicesEverySequence) {
  const JaggedTensor x = counting({4, 5, 2}, {});
  const JaggedTensor first = slice(x, 1, 0, 3);
  EXPECT_EQ(sequences(first), (Nested{{1, 2, 3}, {5, 6, 7}, {10, 11}}));
  EXPECT_EQ(first.values().data(), x.values().data());
  EXPECT_EQ(min_and_max(first), (Shape{2, 3}));
  EXPECT_EQ(sequences(slice(x, 1, -3, -1)), (Nested{{2, 3}, {7, 8}, {10}}));
  EXPECT_EQ(sequences(slice(x, 1, 4)), (Nested{{}, {9}, {}}));
  EXPECT_INVALID(slice(x, 1, 0, {}, 2), "step = 1");
}

TEST_P(JaggedViews, TakeAFusedProjectionApartInPlace) {
  const JaggedTensor fused = counting({1, 2}, {6});
  const JaggedTensor heads = unflatten(fused, -1, {3, 2, -1});
  const JaggedTensor key = select(heads, 2, 1);
  EXPECT_EQ(key.sizes(), (Shape{2, fused.nested_int(), 2, 1}));
  EXPECT_EQ(key.values().data<float>(), fused.values().data<float>() + 2);
  EXPECT_EQ(sequences(key), (Nested{{3, 4}, {9, 10, 15, 16}}));
  EXPECT_TRUE(same_bits(flatten(key, 2), split(fused, 2, -1)[1]));
  EXPECT_TRUE(same_bits(squeeze(key, 3), split_with_sizes(fused, {2, 2, 2}, 2)[1]));
}

TEST_P(JaggedViews, TheRaggedDimensionMoves) {
  const JaggedTensor x = counting({1, 2}, {2});
  const NestedInt j = x.nested_int();
  const JaggedTensor swapped = transpose(x, 1, 2);
  EXPECT_EQ(swapped.sizes(), (Shape{2, 2, j}));
  EXPECT_EQ(sequences(swapped), (Nested{{1, 2}, {3, 5, 4, 6}}));
  EXPECT_EQ(sequences(select(swapped, 1, 1)), (Nested{{2}, {4, 6}}));
  EXPECT_EQ(sequences(slice(swapped, 2, 1)), (Nested{{}, {5, 6}}));
  EXPECT_EQ(unsqueeze(x, 1).sizes(), (Shape{2, 1, j, 2}));
  EXPECT_EQ(squeeze(unsqueeze(x, 1), 1).sizes(), x.sizes());
  EXPECT_EQ(permute(unsqueeze(x, -1), {0, 3, 2, 1}).sizes(), (Shape{2, 1, 2, j}));
  EXPECT_EQ(sequences(expand(unsqueeze(x, 1), {-1, 2, j, -1}))[0], (Floats{1, 2, 1, 2}));
  EXPECT_EQ(view(x, {2, -1, 1, -1}).sizes(), (Shape{2, j, 1, 2}));
  EXPECT_EQ(view(x, {-1, 1, j, 2}).ragged_dim(), 2);
  EXPECT_EQ(view(counting({0, 0}, {4}), {2, -1, 2, -1}).size(3), 2);
}

TEST_P(JaggedViews, TheBatchAndRaggedDimensionsStayWhole) {
  const JaggedTensor x = counting({1, 1}, {2});
  EXPECT_INVALID(transpose(x, 0, 1), "must stay first");
  EXPECT_INVALID(unsqueeze(x, 0), "must stay first");
  EXPECT_INVALID(flatten(x, 0, 1), "must stay as they are");
  EXPECT_INVALID(flatten(x, 1, 2), "must stay as they are");
  EXPECT_INVALID(squeeze(x, 1), "must stay as they are");
  EXPECT_INVALID(view(x, {2, 1, 2}), "does not keep");
  EXPECT_INVALID(view(x, {1, -1, 4}), "does not keep");
  EXPECT_INVALID(view(x, {2, 2, x.size(1)}), "each side");
  EXPECT_INVALID(view(x, {2, counting({2, 0}, {}).size(1), 2}), "does not keep");
  EXPECT_INVALID(expand(x, {2, 1, 2}), "does not expand");
  EXPECT_INVALID(expand(slice(x, 0, 1), {3, -1, 2}), "does not expand");
  EXPECT_INVALID(select(x, 0, 1), "use x[1]");
  EXPECT_INVALID(select(x, 1, 0), "write select(x, kRaggedDim, 0)");
  EXPECT_INVALID(split(x, 1, 1), "use slice");
}

TEST_P(JaggedViews, AReshapeThatMustCopySkipsTheHoles) {
  const JaggedTensor x = transpose(narrow(counting({2, 100, 2, 2}), {1, 1}), 2, 3);
  const JaggedTensor flat = flatten(x, 2);
  EXPECT_EQ(flat.values().sizes(), (Shape{2, 4}));
  EXPECT_EQ(sequences(flat), (Nested{{1, 3, 2, 4}, {401, 403, 402, 404}}));
}

TEST_P(JaggedViews, NarrowReadsAPaddedTensorInPlace) {
  const Tensor padded = counting({2, 4});
  const JaggedTensor x = narrow(padded, {1, 0}, {2, 4});
  EXPECT_EQ(sequences(x), (Nested{{2, 3}, {5, 6, 7, 8}}));
  EXPECT_EQ(x.values().data(), padded.data());
  EXPECT_EQ(sequences(narrow(slice(padded, 1, 1, 3), {1, 2})), (Nested{{2}, {6, 7}}));
  EXPECT_INVALID(narrow(padded, {3, 0}, {2, 4}), "sequence 0 has 2 tokens from position 3");
  EXPECT_INVALID(narrow(padded, {1, 2, 3}), "has 2 sequences, but there are 3 lengths");
  EXPECT_INVALID(narrow(transpose(padded, 0, 1), {1, 1, 1, 1}), "make it contiguous");
  EXPECT_INVALID(narrow(counting({2}), {1, 1}), "[B, L, ...]");
}

TEST_P(JaggedViews, NarrowReadsAndWritesAHeadMajorCache) {
  const Tensor cache = counting({2, 2, 3, 1});
  const JaggedTensor x = narrow(transpose(cache, 1, 2), {2, 1});
  EXPECT_EQ(sequences(x), (Nested{{1, 4, 2, 5}, {7, 10}}));
  copy_(x, JaggedTensor(zeros({3, 2, 1}), x.ragged().packed()));
  EXPECT_EQ(floats(cache), (Floats{0, 0, 3, 0, 0, 6, 0, 8, 9, 0, 11, 12}));
}

TEST_P(JaggedViews, ADenseBatchGoesThereAndBackWithoutACopy) {
  const Tensor dense = counting({2, 3, 2});
  const JaggedTensor x = from_dense(dense);
  EXPECT_EQ(x.nested_int(), Ragged::from_lengths({3, 3}).nested_int());
  EXPECT_EQ(to_dense(x).data(), dense.data());
  EXPECT_EQ(to_dense(x).sizes(), dense.sizes());
  EXPECT_EQ(floats(to_dense(transpose(x, 1, 2))), floats(transpose(dense, 1, 2)));
  EXPECT_EQ(floats(to_dense(slice(x, 1, 0, 1))), (Floats{1, 2, 7, 8}));
  EXPECT_INVALID(to_dense(counting({1, 2}, {})), "run from 1 to 2; use to_padded");
}

TEST_P(JaggedViews, RandomChainsDoToEachSequenceWhatTheDenseViewDoes) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    JaggedTensor x = random.scatter(counting({3, 0, 6, 1, 4}, {2, 3}));
    std::vector<Tensor> model = unbind(clone(x));
    for (int step = 0; step < 4; ++step) {
      const int64_t dim = random.between(1, x.dim() - 1);
      const int64_t start = random.between(-3, 1);
      const int64_t stop = random.pick({-1, 2, 9});
      const int64_t choice = random.between(0, 2);
      const auto change = [&](const auto& y, int64_t shift) {
        if (choice == 0) return slice(y, dim - shift, start, stop);
        return choice == 1 ? transpose(y, dim - shift, -1) : unsqueeze(y, dim - shift);
      };
      x = change(x, 0);
      for (Tensor& sequence : model) sequence = change(sequence, 1);

      Shape lengths;
      for (size_t i = 0; i < model.size(); ++i) {
        ASSERT_EQ(x[i].sizes(), model[i].sizes());
        ASSERT_EQ(floats(x[i]), floats(model[i]));
        lengths.push_back(model[i].size(x.ragged_dim() - 1));
      }
      ASSERT_EQ(min_and_max(x), (Shape{std::ranges::min(lengths), std::ranges::max(lengths)}));
    }
  }
}

TEST_P(JaggedViews, DenseConversionsNeverCopySoWritesAreNeverLost) {
  const Tensor buffer = zeros({2, 2, 3});
  const JaggedTensor x = from_dense(transpose(buffer, 1, 2));
  copy_(x, counting({3, 3}, {2}));
  EXPECT_EQ(floats(buffer), (Floats{1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12}));
  EXPECT_EQ(to_dense(x).data(), buffer.data());
  EXPECT_EQ(floats(to_dense(x)), floats(counting({12})));
  EXPECT_INVALID(from_dense(transpose(buffer, 0, 2)), "make it contiguous");
  EXPECT_INVALID(to_dense(slice(counting({1, 2, 3}, {}), 1, 0, 1)), "not evenly spaced");
}

}  // namespace
}  // namespace jagged::test
