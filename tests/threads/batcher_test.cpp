#include "tools/serve/batcher.h"

#include <future>
#include <semaphore>

#include "src/core/runtime/context_impl.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using models::TokenIds;
using server::Batcher;
using Answer = std::future<Nested>;

// A text's embedding is the sum of its ids, of which none may be past 99.
Tensor sum_of_ids(const JaggedTensor& ids) {
  return sum(embedding(ids, view(arange(100, DType::float32), {100, 1})), kRaggedDim);
}

// Each token's type is its id.
server::Texts texts_of(const std::vector<TokenIds>& lists) {
  server::Texts texts;
  for (const TokenIds& ids : lists) texts.push_back({.ids = ids, .types = ids});
  return texts;
}

// One thread, held in its first batch so that the next requests wait together.
class HeldBatcher : public testing::Test {
 protected:
  void SetUp() override {
    first_ = send({{1}});
    entered_.acquire();
  }

  Answer send(const std::vector<TokenIds>& texts) { return send(model_, texts); }

  Answer send(const Batcher::Model& model, const std::vector<TokenIds>& texts) {
    const int64_t before = batcher_.counts().requests;
    Answer answer = std::async(
        std::launch::async, [this, &model, texts] { return batcher_.run(model, texts_of(texts)); });
    while (batcher_.counts().requests == before) std::this_thread::yield();
    return answer;
  }

  void release() {
    released_.release();
    EXPECT_EQ(first_.get(), Nested{{1}});
  }

  std::binary_semaphore entered_{0};
  std::binary_semaphore released_{0};
  std::vector<Ints> batches_;
  Batcher::Model model_ = [this](const models::TokenBatch& texts) {
    batches_.push_back(ints(texts.ids.lengths()));
    if (batches_.size() == 1) {
      entered_.release();
      released_.acquire();
    }
    return sum_of_ids(texts.ids);
  };
  Batcher batcher_{{.token_budget = 6, .max_requests = 4}};
  Answer first_;
};

TEST_F(HeldBatcher, RequestsTakeTurnsWithinTheBudget) {
  Answer large = send({{1, 1}, {2, 2}, {3, 3}, TokenIds(7, 1)});
  Answer small = send({{4, 5, 6}});
  release();
  EXPECT_EQ(large.get(), (Nested{{2}, {4}, {6}, {7}}));
  EXPECT_EQ(small.get(), Nested{{15}});
  EXPECT_EQ(batches_, (std::vector<Ints>{{1}, {2, 3}, {2, 2}, {7}}));
}

TEST_F(HeldBatcher, AFailureReachesOnlyItsOwnRequest) {
  Answer before = send({{2}});
  Answer wild = send({{3}, {100}});
  Answer after = send({{4}});
  EXPECT_THROW(batcher_.run(model_, texts_of({{5}})), server::QueueFull);
  release();
  EXPECT_EQ(before.get(), Nested{{2}});
  EXPECT_THAT([&] { wild.get(); }, testing::ThrowsMessage<server::TextFailed>(
                                       testing::HasSubstr("on text 1: embedding: id 100")));
  EXPECT_EQ(after.get(), Nested{{4}});
  EXPECT_EQ(batches_[1].size(), 4U);
  EXPECT_EQ(batcher_.run(model_, texts_of({{5}})), Nested{{5}});
}

TEST_F(HeldBatcher, ACancelledRequestLeavesTheQueueWithoutRunning) {
  Answer kept = send({{2}});
  EXPECT_THROW(batcher_.run(model_, texts_of({{3, 3}, {4}}), [] { return true; }),
               server::Cancelled);
  EXPECT_EQ(batcher_.counts().requests, 2);
  EXPECT_EQ(batcher_.counts().tokens, 2);
  release();
  EXPECT_EQ(kept.get(), Nested{{2}});
  EXPECT_EQ(batches_, (std::vector<Ints>{{1}, {1}}));
}

TEST_F(HeldBatcher, ABatchHasTheTextsOfOneModel) {
  const Batcher::Model doubling = [](const models::TokenBatch& texts) {
    return 2 * sum_of_ids(texts.types);
  };
  Answer before = send({{2}});
  Answer other = send(doubling, {{3, 4}});
  Answer after = send({{5, 6}});
  release();
  EXPECT_EQ(before.get(), Nested{{2}});
  EXPECT_EQ(other.get(), Nested{{14}});
  EXPECT_EQ(after.get(), Nested{{11}});
  EXPECT_EQ(batches_, (std::vector<Ints>{{1}, {1, 2}}));
}

TEST(Batcher, ALoneRequestGetsAllTheThreadsUnlessItCanFillABatchForEach) {
  // For each text, the threads of the context that its batch runs in.
  const Batcher::Model count_threads = [](const models::TokenBatch& texts) {
    return full({texts.ids.size(0), 1}, current_context(Device::cpu()).thread_pool.threads());
  };
  Batcher batcher({.threads = 3, .token_budget = 4});
  EXPECT_EQ(batcher.run(count_threads, texts_of({{1, 2, 3}})), Nested{{3}});
  EXPECT_EQ(batcher.run(count_threads, texts_of({TokenIds(500, 1)})), Nested{{3}});
  EXPECT_EQ(batcher.run(count_threads, texts_of({{1}, {2}})), (Nested{{3}, {3}}));
  EXPECT_EQ(batcher.run(count_threads, texts_of(std::vector(3, TokenIds(4, 1))))[0][0], 1);
}

JAGGED_TEST_ON(devices(), BusyBatcher);

TEST_P(BusyBatcher, EachOfManyClientsGetsItsOwnAnswers) {
  const Batcher::Model model = [program = compile(sum_of_ids)](const models::TokenBatch& texts) {
    return program(texts.ids);
  };
  Batcher batcher(
      {.threads = GetParam().cuda ? 1 : 4, .device = current_device(), .token_budget = 16});
  std::vector<std::jthread> clients(16);
  for (int client = 0; client < 16; ++client) {
    clients[client] = std::jthread([&, client] {
      for (int length = 0; length < 8; ++length) {
        EXPECT_EQ(batcher.run(model, texts_of({TokenIds(length, client), {client}})),
                  (Nested{{static_cast<float>(length * client)}, {static_cast<float>(client)}}));
      }
    });
  }
  clients.clear();
  EXPECT_EQ(batcher.counts().texts, 16 * 8 * 2);
}

}  // namespace
}  // namespace jagged::test
