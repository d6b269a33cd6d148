#include <thread>

#include "src/cuda/capture.h"
#include "tests/cuda/graph.h"
#include "tests/support/attention.h"
#include "tests/support/backends.h"
#include "tests/support/gpu.h"

namespace jagged::test {
namespace {

using CudaGraphs = CudaTest;

TEST_F(CudaGraphs, CapturedAtFourKeysReplaysAtThreeHundred) {
  Random random(1);
  const JaggedTensor query = random.normal({1, 1}, {8, 64}, DType::bfloat16);
  const Tensor cache = random.normal({2, 320, 2, 64}, DType::bfloat16);
  const Tensor lengths = tensor<int32_t>({4, 4});
  const auto attend = [&](const Indices& key_lengths) {
    const JaggedTensor key = narrow(cache, key_lengths);
    return scaled_dot_product_attention(query, key, key, {.causal = true});
  };
  JaggedTensor y;
  const Graph graph([&] { y = attend(lengths); });
  for (const Ints& now : {Ints{4, 4}, {300, 7}, {0, 320}}) {
    copy_(lengths, tensor(now));
    graph.replay();
    EXPECT_TRUE(same_bits(y, attend(now)));
  }
}

TEST_F(CudaGraphs, ADecodingStepReplaysAsTheTableAndLengthsChange) {
  Random random(1);
  const JaggedTensor query = random.normal({1, 1}, {8, 64}, DType::bfloat16);
  const JaggedTensor token = random.normal({1, 1}, {2, 64}, DType::bfloat16);
  const Tensor keys = random.normal({8, 128, 2, 64}, DType::bfloat16);
  const Tensor values = clone(keys);
  const Tensor table = tensor<int32_t>({0, 1, 2, 3, 4, 5}, {2, 3});
  const Tensor lengths = tensor<int32_t>({1, 1});
  const auto step = [&](const Tensor& key_pool, const Tensor& value_pool, const Indices& now) {
    const PagedKV kv{key_pool, value_pool, table, Ragged::from_lengths(now)};
    append_kv(kv, token, token);
    return scaled_dot_product_attention(query, kv, {.causal = true});
  };
  JaggedTensor y;
  const Graph graph([&] { y = step(keys, values, lengths); });
  for (const Ints& now : {Ints{4, 129}, {384, 7}}) {
    copy_(lengths, tensor(now));
    copy_(table, table + 1);
    const JaggedTensor expected = step(clone(keys), clone(values), now);
    graph.replay();
    EXPECT_TRUE(same_bits(y, expected));
  }
}

TEST_F(CudaGraphs, ConstructionAttentionAndPaddingReplayForOtherLengths) {
  const Tensor values = Random(1).normal({700, 2, 32}, DType::float16);
  const Tensor offsets = tensor<int32_t>({0, 1, 2, 3});
  const auto layers = [&](const Indices& where) {
    JaggedTensor x(values, Ragged::from_offsets(where));
    for (int layer = 0; layer < 2; ++layer) x = scaled_dot_product_attention(x, x, x);
    return x;
  };
  JaggedTensor y;
  Tensor padded;
  const Graph graph([&] {
    y = layers(offsets);
    padded = to_padded(y, {.length = 600});
  });
  for (const Ints& now : {Ints{0, 5, 105, 700}, {0, 0, 0, 0}, {3, 20, 20, 20}}) {
    copy_(offsets, tensor(now));
    graph.replay();
    const JaggedTensor expected = layers(now);
    EXPECT_EQ(floats(padded), floats(to_padded(expected, {.length = 600})));
    // What the host learns or plans of a replayed Ragged is never kept for the next replay.
    EXPECT_EQ(y.max_seqlen(), expected.max_seqlen());
    EXPECT_TRUE(same_bits(scaled_dot_product_attention(y, y, y),
                          scaled_dot_product_attention(expected, expected, expected)));
  }
  copy_(offsets, tensor(Ints{0, 5, 105, 701}));
  graph.replay();
  EXPECT_INVALID(synchronize(), "offsets[3] = 701 lies past the 700 tokens");
}

TEST_F(CudaGraphs, NothingThatACaptureMadeIsCachedOutsideIt) {
  const JaggedTensor x = Random(1).normal({3, 20}, {1, 16});
  const Graph never_run([&] { scaled_dot_product_attention(x, x, x); });
  expect_matches_reference({x, x, x});
}

TEST_F(CudaGraphs, TheHostMayNotAskDuringACapture) {
  const Tensor offsets = tensor(Ints{0, 2, 3});
  const Tensor values = counting({3});
  const Tensor on_cpu = to(values, Device::cpu());
  Tensor padded;
  const Graph graph([&] {
    const JaggedTensor x(values, Ragged::from_offsets(offsets));
    const auto is_refused = testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr("captured"));
    EXPECT_THAT([&] { x.max_seqlen(); }, is_refused);
    EXPECT_THAT([&] { to_padded(x); }, is_refused);
    EXPECT_THAT([&] { floats(values); }, is_refused);
    EXPECT_THAT([&] { to(on_cpu, values.device()); }, is_refused);
    EXPECT_THAT([&] { synchronize(); }, is_refused);
    padded = to_padded({values, Ragged::from_offsets(offsets, {.max_seqlen = 2})});
  });
  graph.replay();
  EXPECT_EQ(floats(padded), (Floats{1, 2, 3, 0}));
}

TEST_F(CudaGraphs, AGraphKeepsItsInputsAndTemporariesToItself) {
  Tensor y;
  std::optional<Graph> graph;
  with_context({.device = Device::cuda(), .stream = stream_.get()}, [&] {
    const JaggedTensor x = counting({2, 1}, {});
    graph.emplace([&] { y = to_padded(clone(clone(x))); });
  });
  const std::vector<Tensor> others = {full({3}, 7), full({3}, 7), full({4}, 7)};
  graph->replay();
  EXPECT_EQ(floats(y), (Floats{1, 2, 3, 0}));
  for (const Tensor& other : others) EXPECT_THAT(floats(other), testing::Each(7));
}

TEST_F(CudaGraphs, TemporariesAreReusedWithinAGraphAndGoToTheNextAfterIt) {
  const auto in_use = [] { return cuda::graph_memory(0).counters().bytes_in_use; };
  // CUDA lets go of a graph's objects on a thread of its own, in its own time.
  const auto settle = [&] {
    for (int tries = 0; tries < 5000 && in_use() > 0; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      synchronize();
    }
    EXPECT_EQ(in_use(), 0);
  };
  settle();
  release_memory();
  for (const int64_t allocations : {2, 0}) {
    cuda::graph_memory(0).reset_counters();
    Graph([] {
      Tensor x = zeros({1024});
      for (int i = 0; i < 10; ++i) x = clone(x);
    }).replay();
    settle();
    EXPECT_EQ(cuda::graph_memory(0).counters().system_allocations, allocations);
    EXPECT_EQ(cuda::graph_memory(0).counters().bytes_cached, 2 * 4096);
  }
}

struct CountingGpuAllocator : Allocator {
  void* allocate(size_t bytes) override { return ++live, exact->allocate(bytes); }
  void deallocate(void* data, size_t bytes) noexcept override {
    --live, exact->deallocate(data, bytes);
  }

  std::shared_ptr<Allocator> exact = exact_gpu_allocator();
  int live = 0;
};

TEST_F(CudaGraphs, ABlockingStreamIsCapturedWithNoUseOfTheDefaultOne) {
  const auto allocator = std::make_shared<CountingGpuAllocator>();
  Context on_default({.allocator = allocator, .device = Device::cuda()});
  const ContextScope outer(on_default);
  const JaggedTensor x = counting({2, 1}, {1});
  Tensor dropped = zeros({4});
  const int live = allocator->live;

  const auto blocking = make_stream(Device::cuda(), true);
  Context context({.device = Device::cuda(), .stream = blocking.get()});
  const ContextScope scope(context);
  JaggedTensor y;
  const Graph graph([&] {
    y = cumsum(x, kRaggedDim);
    // The allocator may free on the default stream, which would end the capture.
    dropped = {};
    EXPECT_EQ(allocator->live, live);
    const ContextScope inner(on_default);
    EXPECT_THAT([] { zeros({1}); },
                testing::ThrowsMessage<DeviceError>(testing::HasSubstr("a blocking stream")));
  });
  graph.replay();
  EXPECT_EQ(floats(y.values()), (Floats{1, 3, 3}));
}

TEST_F(CudaGraphs, TheCallersAllocatorIsLeftAloneDuringACapture) {
  const auto allocator = std::make_shared<CountingGpuAllocator>();
  Context context({.allocator = allocator, .device = Device::cuda(), .stream = stream_.get()});
  const ContextScope scope(context);
  Tensor y = zeros({4});
  const Graph graph([&] {
    y = full({4}, 7);
    EXPECT_EQ(allocator->live, 1);
  });
  graph.replay();
  EXPECT_THAT(floats(y), testing::Each(7));
  EXPECT_EQ(allocator->live, 0);
}

TEST_F(CudaGraphs, AResultIsInvalidBeforeTheFirstReplayAndACopyOfItOutlastsTheNext) {
  const Tensor values = counting({6});
  const Tensor offsets = tensor(Ints{0, 2, 6});
  JaggedTensor y;
  const Graph graph([&] { y = clone(JaggedTensor(values, Ragged::from_offsets(offsets))); });
  EXPECT_INVALID(y.max_seqlen(), "a graph that has not run yet");
  EXPECT_INVALID(to_padded(slice(y, 1, -1), {.length = 1}), "a graph that has not run yet");
  graph.replay();
  const JaggedTensor saved = clone(y);
  copy_(offsets, tensor(Ints{0, 5, 6}));
  graph.replay();
  EXPECT_EQ(sequences(y), (Nested{{1, 2, 3, 4, 5}, {6}}));
  EXPECT_EQ(sequences(saved), (Nested{{1, 2}, {3, 4, 5, 6}}));
}

}  // namespace
}  // namespace jagged::test
