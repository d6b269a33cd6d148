#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

TEST(Tensor, BorrowsWithoutACopy) {
  Floats memory = {1, 2, 3, 4, 5, 6};
  const Tensor x = Tensor::borrow(memory, {3, 2}, {.strides = {1, 3}});
  memory[3] = 9;
  EXPECT_EQ(x.data(), memory.data());
  EXPECT_EQ(floats(x), (Floats{1, 9, 2, 5, 3, 6}));
  EXPECT_FALSE(x.is_contiguous());
  EXPECT_EQ(x.size(-1), 2);
  EXPECT_EQ(x.numel(), 6);
}

TEST(Tensor, DeleterRunsOnceAfterTheLastView) {
  Floats memory(4);
  int calls = 0;
  Tensor row = Tensor::borrow(memory.data(), {2, 2}, {.deleter = [&] { ++calls; }})[1];
  EXPECT_EQ(calls, 0);
  row = Tensor();
  EXPECT_EQ(calls, 1);
  EXPECT_INVALID(Tensor::borrow(memory.data(), {-1}, {.deleter = [&] { ++calls; }}), "negative");
  EXPECT_EQ(calls, 1);
}

TEST(Tensor, ConstMemoryStaysReadOnlyThroughViews) {
  const Floats memory(4);
  const Tensor row = Tensor::borrow(memory, {2, 2})[0];
  EXPECT_INVALID(row.mutable_data(), "read-only");
  EXPECT_INVALID(copy_(row, zeros({2})), "read-only");
  EXPECT_TRUE(clone(row).is_writable());
}

TEST(Tensor, RefusesWhatItCouldNotAddress) {
  Floats memory(6);
  EXPECT_INVALID(Tensor::borrow(memory, {7}), "needs 7 elements, but the container has 6");
  EXPECT_INVALID(Tensor::borrow(memory, {3}, {.strides = {3}}), "needs 7 elements");
  EXPECT_INVALID(Tensor::borrow(memory, {3}, {.strides = {-1}}), "strides[0] = -1");
  EXPECT_INVALID(Tensor::borrow(memory, {3}, {.strides = {INT64_MAX}}), "past the limit");
  EXPECT_INVALID(Tensor::borrow(memory, {3, 2}, {.strides = {1}}), "needs 2 strides");
  EXPECT_INVALID(Tensor::borrow(static_cast<float*>(nullptr), {1}), "is null");
  EXPECT_INVALID(Tensor::borrow(reinterpret_cast<char*>(memory.data()) + 1, DType::float32, {1}),
                 "not aligned");
  EXPECT_INVALID(empty({1LL << 40, 1LL << 40}), "past the limit");
  EXPECT_INVALID(empty(Shape(9, 1)), "9 dimensions");
  EXPECT_INVALID(zeros({2}).data<int32_t>(), "f32[2] cannot be read as i32");
  EXPECT_INVALID(zeros({2}).size(1), "dimension 1 is out of range for f32[2]");
}

TEST(Tensor, DefaultHandlesAreEmpty) {
  EXPECT_EQ(Tensor().sizes(), Shape{0});
  EXPECT_EQ(ints(Ragged().offsets()), Ints{0});
  EXPECT_EQ(to_padded(JaggedTensor()).sizes(), (Shape{0, 0}));
}

}  // namespace
}  // namespace jagged::test
