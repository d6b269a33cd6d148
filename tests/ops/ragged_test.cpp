#include <array>

#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

TEST(Ragged, TakesListsContainersAndTensors) {
  const std::array<int32_t, 4> narrow_offsets = {0, 3, 4, 6};
  const Tensor every_other = slice(tensor(Ints{0, 9, 3, 9, 4, 9, 6}), 0, 0, {}, 2);
  for (const Ragged& ragged :
       {Ragged::from_lengths({3, 1, 2}), Ragged::from_offsets({0, 3, 4, 6}),
        Ragged::from_offsets(narrow_offsets), Ragged::from_offsets(every_other),
        Ragged::from_offsets({0, 3, 4, 6}, {3, 1, 2})}) {
    EXPECT_EQ(ints(ragged.offsets()), (Ints{0, 3, 4, 6}));
    EXPECT_EQ(ints(ragged.lengths()), (Ints{3, 1, 2}));
    EXPECT_EQ(
        (Shape{ragged.batch_size(), ragged.num_tokens(), ragged.min_seqlen(), ragged.max_seqlen()}),
        (Shape{3, 6, 1, 3}));
    EXPECT_TRUE(ragged.is_packed());
  }
}

TEST(Ragged, HolesLieBeforeBetweenAndAfterSequences) {
  const JaggedTensor x(counting({8}), Ragged::from_offsets({1, 4, 7}, {2, 1}));
  EXPECT_EQ(sequences(x), (Nested{{2, 3}, {5}}));
  EXPECT_EQ(x.numel(), 3);
  EXPECT_EQ(x.values().numel(), 8);
  EXPECT_EQ(ints(x.ragged().packed().offsets()), (Ints{0, 2, 3}));
  EXPECT_TRUE(JaggedTensor(counting({6}), Ragged::from_offsets({0, 2, 4})).has_holes());
  EXPECT_EQ(ints(Ragged::from_offsets({0, 4}, {3}).lengths()), Ints{3});
}

TEST(Ragged, CopiesTheCallersOffsets) {
  Ints offsets = {0, 2, 4, 6};
  const JaggedTensor x(counting({6}), Ragged::from_offsets(offsets));
  offsets[1] = 1;
  offsets[2] = 2;
  EXPECT_EQ(sequences(x), (Nested{{1, 2}, {3, 4}, {5, 6}}));
  EXPECT_INVALID(x.offsets().mutable_data(), "read-only");
}

TEST(Ragged, BadOffsetsNameTheEntry) {
  EXPECT_INVALID(
      Ragged::from_offsets({0, 4, 2, 6}),
      "Ragged::from_offsets: offsets must not decrease, but offsets[2] = 2 follows offsets[1] = 4");
  EXPECT_INVALID(Ragged::from_offsets({-2, 2, 6}), "offsets[0] = -2");
  EXPECT_INVALID(JaggedTensor(counting({6}), Ragged::from_offsets({0, 2, 9})),
                 "offsets[2] = 9 lies past the 6 tokens");
  EXPECT_INVALID(Ragged::from_offsets(Ints{}), "offsets[0] is missing");
  EXPECT_INVALID(Ragged::from_offsets(Floats{0, 2}), "i32 or i64, not f32[2]");
  EXPECT_INVALID(Ragged::from_offsets(zeros({2, 2}, DType::int64)), "1-D");
  EXPECT_INVALID(Ragged::from_offsets({0, 2, 6}, {3, 1}),
                 "lengths[0] = 3 from offsets[0] = 0 runs past offsets[1] = 2");
  EXPECT_INVALID(Ragged::from_offsets({0, 2}, {1, 1}), "one more offset than lengths");
  EXPECT_INVALID(Ragged::from_offsets({0, INT64_MAX}), "past the limit");
  EXPECT_INVALID(Ragged::from_lengths({2, -1}), "lengths[1] = -1");
  EXPECT_INVALID(Ragged::from_lengths({1, INT64_MAX}), "past the limit");
  EXPECT_INVALID(JaggedTensor(counting({6}), Ragged(), 2), "ragged_dim = 2");
}

TEST(Ragged, StatedLengthsAreVerifiedAndChangeNothing) {
  EXPECT_INVALID(Ragged::from_lengths({2, 4}, {.max_seqlen = 2}),
                 "max_seqlen = 2 was stated, but sequence 1 has length 4");
  EXPECT_INVALID(Ragged::from_lengths({2, 4}, {.max_seqlen = 8}), "use length_bound");
  EXPECT_INVALID(Ragged::from_offsets({0, 2, 6}, {.min_seqlen = 1}), "sequence 0 has length 2");
  EXPECT_INVALID(Ragged::from_lengths({2, 4}, {.length_bound = 3}), "length_bound = 3");
  EXPECT_EQ(Ragged::from_lengths({2, 4}, {.min_seqlen = 2, .length_bound = 100}).max_seqlen(), 4);
}

TEST(Ragged, AddressesTokensPast32Bits) {
  const Ragged ragged = Ragged::from_lengths({1LL << 33, 2});
  const JaggedTensor x(expand(full({}, 7), {ragged.num_tokens()}), ragged);
  EXPECT_EQ(x.max_seqlen(), 1LL << 33);
  EXPECT_EQ(floats(x[1]), (Floats{7, 7}));
}

TEST(Factories, FromSequencesCopiesAList) {
  const JaggedTensor x =
      from_sequences({transpose(counting({2, 2}), 0, 1), empty({0, 2}), counting({1, 2})});
  EXPECT_EQ(sequences(x), (Nested{{1, 3, 2, 4}, {}, {1, 2}}));
  EXPECT_INVALID(from_sequences({counting({1, 2}), counting({1, 3})}), "sequence 1 is f32[1, 3]");
  EXPECT_INVALID(from_sequences({counting({1}), zeros({1}, DType::int32)}), "sequence 1 is i32[1]");
  EXPECT_INVALID(from_sequences({zeros({})}), "has no length");
  EXPECT_INVALID(from_sequences({}), "empty list");
}

TEST(Factories, FullKeepsIntegersExactAndRefusesWhatDoesNotFit) {
  EXPECT_EQ(ints(full({1}, INT64_MAX, DType::int64)), Ints{INT64_MAX});
  EXPECT_EQ(floats(full({1}, -INFINITY, DType::float16)), Floats{-INFINITY});
  EXPECT_INVALID(full({1}, 0.5, DType::int32), "value = 0.5 does not fit in i32");
  EXPECT_INVALID(full({1}, NAN, DType::int64), "does not fit");
  EXPECT_INVALID(full({1}, 1LL << 31, DType::int32), "does not fit");
  EXPECT_INVALID(full({1}, 2, DType::boolean), "does not fit");
  EXPECT_INVALID(full({1}, -1e9, DType::float16), "does not fit");
}

TEST(Ragged, TakesAnyIntegerType) {
  const Tensor x = counting({1, 2});
  EXPECT_EQ(ints(Ragged::from_lengths(std::vector<size_t>{1, 2}).lengths()), (Ints{1, 2}));
  EXPECT_EQ(ints(Ragged::from_lengths({x.size(0), sizeof(Float16)}).lengths()), (Ints{1, 2}));
  EXPECT_EQ(sequences(from_padded(x, {0})), Nested{{}});
  EXPECT_EQ(Tensor::borrow(std::span(x.data<float>(), 2), {2}).data(), x.data());
}

}  // namespace
}  // namespace jagged::test
