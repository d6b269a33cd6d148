#include "tests/support/allocator.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

constexpr int64_t kVast = int64_t{1} << 40;
constexpr int64_t kLimit = int64_t{1} << 56;
constexpr int64_t kHalfOfAll = int64_t{1} << 62;

class Overflow : public testing::Test {
 protected:
  // Any sizes, over one element.
  Tensor repeated(const Shape& sizes) const { return expand(one_, sizes); }
  JaggedTensor repeated(const Ints& lengths, Shape sizes) const {
    const Ragged ragged = Ragged::from_lengths(lengths);
    sizes.insert(sizes.begin(), ragged.num_tokens());
    return {repeated(sizes), ragged};
  }
  Tensor ids(const Shape& sizes) const { return expand(zero_, sizes); }

  // It grants nothing, so a call that asks before it checks throws OutOfMemory instead.
  void SetUp() override { allocator_->grants_left = 0; }

  std::shared_ptr<LimitedAllocator> allocator_ = std::make_shared<LimitedAllocator>();

 private:
  Tensor one_ = ones({});
  Tensor zero_ = zeros({}, DType::int64);
  Context context_{{.allocator = allocator_}};
  ContextScope scope_{context_};
};

#define EXPECT_OVERFLOW(expression)                    \
  EXPECT_THAT([&] { (void)(expression); },             \
              testing::ThrowsMessage<InvalidArgument>( \
                  testing::ContainsRegex("overflow|too large|past the limit")))

TEST_F(Overflow, OfNewTensorsAndViews) {
  float number = 0;
  EXPECT_OVERFLOW(empty({kVast, kVast}));
  EXPECT_OVERFLOW(zeros({kHalfOfAll}));
  EXPECT_OVERFLOW(shape_only({kVast, kVast}));
  EXPECT_OVERFLOW(arange(INT64_MAX));
  EXPECT_OVERFLOW(arange(INT64_MIN, INT64_MAX));
  EXPECT_OVERFLOW(Tensor::borrow(&number, {4, 4}, {.strides = {kHalfOfAll, 1}}));
  EXPECT_OVERFLOW(repeated({kVast, kVast}));
  EXPECT_OVERFLOW(reshape(repeated({0}), {kVast, kVast, 0}));
  EXPECT_OVERFLOW(unflatten(repeated({4}), 0, {kHalfOfAll + 1, 4}));
}

TEST_F(Overflow, OfLengths) {
  EXPECT_OVERFLOW(Ragged::from_lengths({kHalfOfAll, kHalfOfAll}));
  EXPECT_OVERFLOW(Ragged::from_offsets({0, kHalfOfAll}));
  EXPECT_OVERFLOW(to_padded(repeated({1, 2}, {8}), {.length = kHalfOfAll}));

  const JaggedTensor vast = repeated({kLimit / 2}, {});
  EXPECT_OVERFLOW(cat(std::vector(512, vast), 0));
  EXPECT_OVERFLOW(cat(std::vector(512, vast), 1));
  EXPECT_OVERFLOW(index_select(vast, 0, Ints(512, 0)));

  // For the one byte of true that it pads.
  allocator_->grants_left = 1;
  EXPECT_OVERFLOW(padding_mask(Ragged::from_lengths({1, 1, 1}), {.length = kHalfOfAll}));
}

TEST_F(Overflow, OfResults) {
  EXPECT_OVERFLOW(repeated({kVast, 1}) + repeated({1, kVast}));
  EXPECT_OVERFLOW(matmul(repeated({kVast, 1}), repeated({1, kVast})));
  EXPECT_OVERFLOW(linear(repeated({kVast}, {1}), repeated({kVast, 1})));
  EXPECT_OVERFLOW(embedding(ids({kVast}), repeated({1, kVast})));
  EXPECT_OVERFLOW(cat(std::vector(512, repeated({kLimit / 2}))));
  EXPECT_OVERFLOW(PagedKVCache({.layers = kVast, .pages = 1 << 30, .kv_heads = 8, .head_size = 8}));

  const JaggedTensor key = repeated({1}, {1, 1});
  EXPECT_OVERFLOW(
      scaled_dot_product_attention(repeated({kLimit / 2}, {1, 1}), key, repeated({1}, {1, 256})));
}

}  // namespace
}  // namespace jagged::test
