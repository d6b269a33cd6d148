#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

template <class T = float>
JaggedTensor batch(const std::vector<T>& values, const Ints& lengths) {
  return {tensor(values), counting(lengths, {}).ragged()};
}

JaggedTensor flags(const Ints& values, const Ints& lengths) {
  return to(batch(values, lengths), DType::boolean);
}

Ragged with_holes(const Ints& offsets, const Ints& lengths) {
  return builds_raggeds_on_gpu() ? Ragged::from_offsets(tensor(offsets), tensor(lengths))
                                 : Ragged::from_offsets(offsets, lengths);
}

JAGGED_TEST_ON(all_backends(), Embeddings);

TEST_P(Embeddings, GivesTheRowOfEachId) {
  const Tensor table = counting({3, 2});
  const JaggedTensor ids = batch<int32_t>({2, 0, 2}, {2, 0, 1});
  const JaggedTensor rows = embedding(ids, table);
  EXPECT_EQ(rows.sizes(), (Shape{3, ids.nested_int(), 2}));
  EXPECT_EQ(sequences(rows), (Nested{{5, 6, 1, 2}, {}, {5, 6}}));
  EXPECT_EQ(floats(embedding(tensor(Ints{1}, {}), table)), (Floats{3, 4}));
  EXPECT_EQ(floats(embedding(tensor(Ints{1, 0}), transpose(table, 0, 1))),
            (Floats{2, 4, 6, 1, 3, 5}));
}

TEST_P(Embeddings, AWildIdInAHoleRaisesNothing) {
  const Tensor table = counting({3, 1});
  const JaggedTensor holes(tensor(Ints{-7, 1, INT64_MAX, 2, 99}), with_holes({1, 3, 5}, {1, 1}));
  const JaggedTensor spare = batch(Ints{1, 2, INT64_MIN}, {1, 1});
  for (const JaggedTensor& ids : {holes, spare}) {
    EXPECT_EQ(sequences(embedding(ids, table)), (Nested{{2}, {3}}));
    EXPECT_EQ(floats(embedding_bag(ids, table)), (Floats{2, 3}));
  }
}

TEST_P(Embeddings, ABadIdIsNamedByItsSequenceAndToken) {
  const JaggedTensor pairs(tensor(Ints{0, 0, 0, 0, 0, 3}, {3, 2}),
                           counting({0, 1, 0, 2, 0}, {}).ragged());
  const std::string message = "id 3, at token 1 of sequence 3, is out of range for 3 rows";
  EXPECT_INVALID(embedding(pairs, counting({3, 2})), message);
  EXPECT_INVALID(embedding(transpose(pairs, 1, 2), counting({3, 2})), message);
  EXPECT_INVALID(embedding(tensor(Ints{0}), counting({0, 2})), "out of range for 0 rows");
  EXPECT_INVALID(embedding(tensor(Ints{int64_t{1} << 32}), counting({3, 2})), "index 4294967296");
}

TEST_P(Embeddings, BagsReduceTheirRowsAndAnEmptyOneIsZero) {
  const Tensor table = tensor<float>({1, -2, 3, -4, 8, -6}, {3, 2});
  const JaggedTensor ids = batch(Ints{0, 1, 2}, {2, 0, 1});
  EXPECT_EQ(floats(embedding_bag(ids, table, {BagMode::sum})), (Floats{4, -6, 0, 0, 8, -6}));
  EXPECT_THAT(floats(embedding_bag(ids, table)), ElementsAre(2, -3, 0, 0, 8, -6));
  EXPECT_EQ(floats(embedding_bag(ids, table, {BagMode::max})), (Floats{3, -2, 0, 0, 8, -6}));
  const JaggedTensor weights(tensor<float>({2, -1, 0.5}), ids.ragged());
  EXPECT_EQ(floats(embedding_bag(ids, table, {BagMode::sum, weights})),
            (Floats{-1, 0, 0, 0, 4, -3}));
}

TEST_P(Embeddings, ARowThatIsNotFiniteShowsInItsBagsAlone) {
  const Tensor table = tensor<float>({1, NAN, INFINITY}, {3, 1});
  const JaggedTensor ids = batch(Ints{1, 0, 0, 1, 0, 2, 0}, {2, 2, 2, 1});
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    EXPECT_THAT(floats(embedding_bag(ids, table, {mode})),
                ElementsAre(IsNan(), IsNan(), INFINITY, 1));
  }
}

TEST_P(Embeddings, ABagOfHalvesIsSummedInFloat32) {
  const JaggedTensor ids = batch(Ints(3000, 0), {3000});
  EXPECT_EQ(floats(embedding_bag(ids, full({1, 1}, 1, DType::float16), {BagMode::sum})),
            Floats{3000});
  EXPECT_EQ(floats(embedding_bag(ids, full({1, 1}, 60'000, DType::float16))), Floats{60'000});
}

TEST_P(Embeddings, ABagOfWideRowsKeepsEachFeatureInItsPlace) {
  const Tensor table = counting({2, 4100});
  EXPECT_EQ(floats(embedding_bag(batch(Ints{1, 1}, {2}), table)), floats(table[1]));
}

JAGGED_TEST_ON(all_backends(), Numbering);

TEST_P(Numbering, NumbersPositionsAndSequences) {
  const JaggedTensor x(counting({9}), with_holes({1, 5, 5, 8}, {3, 0, 2}));
  EXPECT_EQ(sequences(position_ids(x)), (Nested{{0, 1, 2}, {}, {0, 1}}));
  EXPECT_EQ(sequences(sequence_ids(x)), (Nested{{0, 0, 0}, {}, {2, 2}}));
  EXPECT_EQ(sequences(sequence_ids(x.ragged())), (Nested{{0, 0, 0}, {}, {2, 2}}));
  const JaggedTensor next =
      position_ids(x.ragged(), {.starts = x.lengths(), .dtype = DType::int32});
  EXPECT_EQ(sequences(next), (Nested{{3, 4, 5}, {}, {2, 3}}));
  EXPECT_EQ(next.nested_int(), x.nested_int());
  EXPECT_EQ(next.dtype(), DType::int32);
  EXPECT_EQ(next.device(), current_device());
  EXPECT_EQ(position_ids(Ragged::from_lengths({1}), {.device = Device::cpu()}).device(),
            Device::cpu());
}

TEST_P(Numbering, APositionTableIsAddedWithoutPadding) {
  const JaggedTensor x = counting({2, 0, 1}, {2});
  const Tensor table = tensor<float>({10, 20, 30, 40, NAN, NAN}, {3, 2});
  EXPECT_EQ(sequences(x + embedding(position_ids(x), table)),
            (Nested{{11, 22, 33, 44}, {}, {15, 26}}));
  EXPECT_INVALID(embedding(position_ids(counting({1, 4}, {})), table),
                 "id 3, at token 3 of sequence 1, is out of range for 3 rows");
}

TEST_P(Numbering, PositionsReachTheLimitOfTheirDtype) {
  const JaggedTensor x = counting({2}, {});
  EXPECT_EQ(ints(position_ids(x, {.starts = tensor(Ints{INT64_MAX - 1})}).values()),
            (Ints{INT64_MAX - 1, INT64_MAX}));
  EXPECT_INVALID(position_ids(x, {.starts = tensor(Ints{INT64_MAX})}), "past the dtype's limit");
}

TEST_P(Numbering, ThreadsMayMeetInsideASequence) {
  const Ints lengths = {0, 40'001, 0, 3, 30'000, 0};
  Ints expected;
  for (const int64_t length : lengths) {
    for (int64_t i = 0; i < length; ++i) expected.push_back(i);
  }
  EXPECT_EQ(ints(position_ids(Ragged::from_lengths(lengths)).values()), expected);
}

TEST_P(Numbering, ArangeFollowsPythonsRange) {
  EXPECT_EQ(ints(arange(3)), (Ints{0, 1, 2}));
  EXPECT_EQ(ints(arange(2, 9, 3)), (Ints{2, 5, 8}));
  EXPECT_EQ(ints(arange(2, 8, 3)), (Ints{2, 5}));
  EXPECT_EQ(ints(arange(1, -6, -3, DType::int32)), (Ints{1, -2, -5}));
  EXPECT_EQ(floats(arange(0, 6, 2, DType::bfloat16)), (Floats{0, 2, 4}));
  EXPECT_EQ(ints(arange(INT64_MAX - 2, INT64_MAX)), (Ints{INT64_MAX - 2, INT64_MAX - 1}));
  for (const Tensor& none : {arange(0), arange(-1), arange(3, 3), arange(0, 3, -1)}) {
    EXPECT_EQ(none.sizes(), Shape{0});
  }
}

JAGGED_TEST_ON(devices(), Batching);

TEST_P(Batching, AnEmptySequenceGivesTheFillAndNeverANeighboursToken) {
  const JaggedTensor x = counting({2, 0, 1}, {});
  EXPECT_EQ(floats(last_token(x)), (Floats{2, 0, 3}));
  EXPECT_EQ(floats(first_token(x, {.fill = -1})), (Floats{1, -1, 3}));
  const Tensor heads = last_token(transpose(counting({2, 0}, {2, 1}), 1, 2), {.fill = NAN});
  EXPECT_EQ(heads.sizes(), (Shape{2, 2, 1}));
  EXPECT_THAT(floats(heads), ElementsAre(3, 4, IsNan(), IsNan()));
}

TEST_P(Batching, IndexSelectReordersAndRepeats) {
  const JaggedTensor x = counting({2, 0, 1}, {});
  const Nested expected = {{3}, {1, 2}, {}, {1, 2}};
  EXPECT_EQ(sequences(index_select(x, 0, {2, 0, 1, 0})), expected);
  EXPECT_EQ(sequences(index_select(x, 0, {2, 0, 1, 0}, {.token_bound = 5})), expected);
  EXPECT_EQ(index_select(x, 0, Ints()).size(0), 0);
  EXPECT_EQ(floats(index_select(counting({2, 3}), 1, {2, 0})), (Floats{3, 1, 6, 4}));
  EXPECT_EQ(floats(index_select(counting({2, 3}), 0, {1, 1})), (Floats{4, 5, 6, 4, 5, 6}));
}

TEST_P(Batching, CatJoinsBatchesSequencesAndFeatures) {
  const JaggedTensor a = counting({2, 1}, {1});
  const JaggedTensor b(tensor<int32_t>({7, 8}, {2, 1}), Ragged::from_lengths({0, 2}));
  EXPECT_EQ(sequences(cat({a, b})), (Nested{{1, 2}, {3}, {}, {7, 8}}));
  EXPECT_EQ(sequences(cat({b, a, b}, 1)), (Nested{{1, 2}, {7, 8, 3, 7, 8}}));
  EXPECT_EQ(sequences(cat({a, a}, 2)), (Nested{{1, 1, 2, 2}, {3, 3}}));
  EXPECT_EQ(sequences(cat({a}, 1)), sequences(a));
  EXPECT_EQ(cat({b, a}).dtype(), DType::float32);
  EXPECT_EQ(cat({b, a}, 1).nested_int(), Ragged::from_lengths({2, 3}).nested_int());
  EXPECT_EQ(floats(cat({counting({2, 1}), counting({2, 0}), counting({2, 2})}, 1)),
            (Floats{1, 1, 2, 2, 3, 4}));
}

TEST_P(Batching, ATokenIsAddedToEachSequence) {
  const JaggedTensor x = counting({2, 1}, {});
  EXPECT_EQ(sequences(prepend_token(x, 9)), (Nested{{9, 1, 2}, {9, 3}}));
  EXPECT_EQ(sequences(append_token(x, tensor<float>({8, 9}))), (Nested{{1, 2, 8}, {3, 9}}));
  EXPECT_EQ(sequences(prepend_token(counting({0, 1}, {2}), tensor<float>({8, 9}))),
            (Nested{{8, 9}, {8, 9, 1, 2}}));
}

TEST_P(Batching, SplitSequencesGivesViewsThatCatJoinsAgain) {
  const JaggedTensor x = counting({3, 0, 2}, {});
  const auto [head, tail] = split_sequences(x, {1, 0, 2});
  EXPECT_EQ(sequences(head), (Nested{{1}, {}, {4, 5}}));
  EXPECT_EQ(sequences(tail), (Nested{{2, 3}, {}, {}}));
  EXPECT_EQ(tail.values().data(), x.values().data());
  EXPECT_TRUE(same_bits(cat({head, tail}, 1), x));
}

TEST_P(Batching, MaskedSelectKeepsTokensInOrder) {
  const Ints lengths = {3, 0, 2, 1};
  const JaggedTensor x = counting(lengths, {});
  EXPECT_EQ(sequences(masked_select(x, flags({1, 0, 1, 0, 0, 1}, lengths))),
            (Nested{{1, 3}, {}, {}, {6}}));
  EXPECT_EQ(sequences(masked_select(x, flags(Ints(6, 0), lengths))), Nested(4));
  EXPECT_TRUE(same_bits(masked_select(x, flags(Ints(6, 1), lengths)), x));
}

TEST_P(Batching, SplitByTokensFillsEachPieceAndCutsNoSequence) {
  const JaggedTensor x = counting({2, 2, 0, 1, 7, 0, 3}, {});
  const std::vector<JaggedTensor> pieces = split_by_tokens(x, 4);
  std::vector<Ints> lengths(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) lengths[i] = ints(pieces[i].lengths());
  EXPECT_EQ(lengths, (std::vector<Ints>{{2, 2, 0}, {1}, {7}, {0, 3}}));
  EXPECT_EQ(pieces[2].values().data(), x.values().data<float>() + 5);
  EXPECT_TRUE(same_bits(cat(pieces), x));
  EXPECT_EQ(split_by_tokens(x, INT64_MAX).size(), 1);
  EXPECT_EQ(cat(split_by_tokens(counting(Ints(), {}), 4)).size(0), 0);
}

TEST_P(Batching, LaunchesDoNotGrowWithTheBatch) {
  const auto launches = [&](int64_t count) {
    const JaggedTensor x = counting(Ints(count, 2), {});
    const JaggedTensor mask = to(x, DType::boolean);
    context_->reset_counters();
    cat({masked_select(x, mask), prepend_token(x, 0), index_select(x, 0, Ints(count, 1))});
    return context_->counters().kernel_launches;
  };
  EXPECT_EQ(launches(2), launches(50));
}

}  // namespace
}  // namespace jagged::test
