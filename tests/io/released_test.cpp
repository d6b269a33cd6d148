// Files that released versions wrote. Every later version reads them whole, so they never change.

#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

TEST(ReleasedFiles, Version1OfABatchReadsWhole) {
  for (const bool map : {false, true}) {
    const Checkpoint file =
        load_safetensors(JAGGED_RELEASED_FILES "/batches-v1.safetensors", {.map = map});
    EXPECT_THAT(file.names(), testing::ElementsAre("dense", "ids", "transposed", "x"));
    EXPECT_THAT(file.metadata(), testing::ElementsAre(testing::Pair("note", "é")));

    const Tensor dense = counting({6, 2}) - 1;
    EXPECT_EQ(file.tensor("dense").sizes(), dense.sizes());
    EXPECT_EQ(floats(file.tensor("dense")), floats(dense));
    const Ragged ragged = Ragged::from_lengths({3, 0, 1, 2});
    const JaggedTensor x(dense, ragged);
    EXPECT_TRUE(same_bits(file.jagged("x"), x));
    EXPECT_TRUE(same_bits(file.jagged("ids"), JaggedTensor(arange(6), ragged)));
    EXPECT_TRUE(same_bits(file.jagged("transposed"), transpose(to(x, DType::bfloat16), 1, 2)));
  }
}

}  // namespace
}  // namespace jagged::test
