// What a server's threads share. `make check-races` runs this folder under ThreadSanitizer.

#include <latch>
#include <thread>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

constexpr int kThreads = 8;

struct Block {
  JaggedTensor operator()(const JaggedTensor& x) const {
    const std::vector<JaggedTensor> qkv = split(unflatten(linear(x, packed), 2, {6, 16}), 2, 2);
    const JaggedTensor attended = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]);
    return layer_norm(x + gelu(linear(flatten(attended, 2), weight)));
  }

  PackedWeight packed = pack_weight(Random(1).normal({96, 32}) * 0.1);
  Tensor weight = Random(2).normal({32, 32});
};

// Each thread has its own context, and all start on a program that has no trace yet.
void expect_threads_agree(const ContextOptions& options) {
  const Block block;
  const auto model = [&](const JaggedTensor& x) { return block(x); };
  const auto loss = [&](const JaggedTensor& x) { return sum(tanh(block(x))); };
  // The first is large enough for a context's threads to share. Another dtype needs a second trace.
  const auto batch = [](int round) {
    const JaggedTensor x = Random(round).normal({round == 0 ? 300 : round, 0, 5}, {32});
    return round % 3 == 2 ? to(x, DType::bfloat16) : x;
  };
  constexpr int kRounds = 9;
  std::vector<JaggedTensor> shared;
  std::vector<std::pair<JaggedTensor, JaggedTensor>> expected;
  for (int round = 0; round < kRounds; ++round) {
    shared.push_back(batch(round));
    expected.emplace_back(compile(model)(batch(round)), value_and_grad(loss)(batch(round)).second);
  }

  // With room for one trace, threads drop those that others are still running.
  const auto program = compile(model, {.max_traces = 1});
  const auto gradient = value_and_grad(loss);
  std::vector<JaggedTensor> left_behind(kThreads);
  std::latch start(kThreads);
  const auto serve = [&](int thread) {
    Context context(options);
    const ContextScope scope(context);
    start.arrive_and_wait();
    for (int round = 0; round < kRounds; ++round) {
      const JaggedTensor x = thread % 2 == 0 ? shared[round] : batch(round);
      left_behind[thread] = program(x);
      EXPECT_EQ(left_behind[thread].nested_int(), shared[round].nested_int());
      EXPECT_TRUE(same_bits(left_behind[thread], expected[round].first));
      EXPECT_TRUE(same_bits(gradient(x).second, expected[round].second));
      EXPECT_EQ(block(x).max_seqlen(), shared[round].max_seqlen());
      EXPECT_GT(program.stats().traces, 0);
      // These lengths enter and leave the registry all the time.
      EXPECT_EQ(Ragged::from_lengths({round}).nested_int(),
                Ragged::from_offsets({3, 3 + round}).nested_int());
    }
    EXPECT_THAT(text(gradient.traces().front()), testing::HasSubstr("linear"));
  };
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(serve, i);
}

TEST(Sharing, EightThreadsShareWeightsAProgramAndTheRegistry) { expect_threads_agree({}); }

TEST(Sharing, ABatchIsAppendedWhileItsSequenceGrows) {
  PagedKVCache cache({.layers = 1, .pages = 64, .page_size = 1, .kv_heads = 1, .head_size = 1});
  const int64_t id = cache.add();
  const PagedKV first = cache.extend({id}, {1}).layer(0);
  const JaggedTensor x = counting({1}, {1, 1}) + 7;
  {
    const std::jthread appending([&] { append_kv(first, x, x); });
    for (int i = 0; i < 40; ++i) cache.extend({id}, {1});
  }
  EXPECT_EQ(floats(scaled_dot_product_attention(x, first).values()), floats(x.values()));
}

TEST(Sharing, EachMayHaveAPoolOfItsOwn) { expect_threads_agree({.threads = 3}); }

TEST(Sharing, AllMayUseTheHostsPool) {
  Eigen::ThreadPool pool(4);
  std::atomic<int> calls = 0;
  const ParallelFor host = [&](int count, const std::function<void(int)>& body) {
    ++calls;
    Eigen::Barrier finished(count);
    for (int i = 0; i < count; ++i) {
      pool.Schedule([&, i] {
        body(i);
        finished.Notify();
      });
    }
    finished.Wait();
  };
  expect_threads_agree({.threads = 4, .parallel_for = host});
  EXPECT_GE(calls, kThreads);
}

TEST(Sharing, ResultsMayBeFreedElsewhereWhileTheirContextRuns) {
  Context context;
  const ContextScope scope(context);
  std::vector<std::jthread> readers;
  readers.reserve(32);
  for (int i = 0; i < 32; ++i) {
    readers.emplace_back([i](Tensor x) { EXPECT_EQ(floats(std::exchange(x, {})).back(), i); },
                         full({1000}, i));
  }
  readers.clear();
  EXPECT_EQ(context.counters().bytes_in_use, 0);
}

}  // namespace
}  // namespace jagged::test
