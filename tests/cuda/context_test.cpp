#include <thread>

#include "src/cuda/runtime.h"
#include "tests/support/attention.h"
#include "tests/support/backends.h"
#include "tests/support/cuda_failures.h"
#include "tests/support/gpu.h"

namespace jagged::test {
namespace {

using CudaContext = CudaTest;

TEST_F(CudaContext, FactoriesFollowTheScopeAndOperationsTheirInputs) {
  EXPECT_EQ(zeros({1}).device(), Device::cuda());
  EXPECT_EQ(current_stream(Device::cuda()), stream_.get());
  const Tensor on_gpu = counting({2});
  const Tensor on_cpu = full({2}, 7, DType::float32, Device::cpu());
  context_->reset_counters();
  EXPECT_EQ(clone(on_cpu).data<float>()[1], 7);
  EXPECT_EQ(context_->counters().kernel_launches, 0);
  EXPECT_EQ(with_context({}, [&] { return clone(on_gpu); }).device(), Device::cuda());
  EXPECT_EQ(context_->counters().kernel_launches, 1);
  std::thread([&] {
    EXPECT_EQ(current_stream(Device::cuda()), nullptr);
    EXPECT_EQ(floats(clone(on_gpu)), (Floats{1, 2}));
  }).join();
}

TEST_F(CudaContext, MixingDevicesIsAnError) {
  const JaggedTensor x = counting({1, 2}, {1, 4});
  const JaggedTensor on_cpu = to(x, Device::cpu());
  EXPECT_INVALID(scaled_dot_product_attention(x, on_cpu, on_cpu),
                 "is on cpu, but another input is on cuda:0; move one with to()");
  EXPECT_INVALID(
      scaled_dot_product_attention(x, x, x, {.sinks = zeros({1}, DType::float32, Device::cpu())}),
      "f32[1] is on cpu");
  EXPECT_INVALID(copy_(on_cpu, x), "the destination is on cpu");
  EXPECT_INVALID(from_sequences({x[0], on_cpu[1]}), "is on cpu");
  EXPECT_INVALID(Tensor::borrow(x.values().data<float>(), {4}), "is on cuda:0, not on cpu");
  EXPECT_INVALID(Tensor::borrow(on_cpu.values().data<float>(), {4}, {.device = x.device()}),
                 "is on cpu, not on cuda:0");
  EXPECT_INVALID(Context({.stream = stream_.get()}), "a stream needs a GPU");
  EXPECT_INVALID(Context({.kernels = Kernels::reference, .device = x.device()}), "run on the CPU");
}

TEST_F(CudaContext, MovesKeepTheNestedIntAndDropTheHoles) {
  const JaggedTensor x = with_context({}, [] {
    return transpose(Random(1).scatter(counting({3, 0, 2}, {2})), 1, 2);
  });
  const JaggedTensor moved = to(x, Device::cuda());
  EXPECT_EQ(moved.sizes(), x.sizes());
  EXPECT_TRUE(moved.is_contiguous());
  EXPECT_EQ(sequences(moved), sequences(x));
  EXPECT_EQ(to(moved, Device::cuda()).values().data(), moved.values().data());
  EXPECT_EQ(to(empty({0, 3}), Device::cpu()).sizes(), (Shape{0, 3}));
  EXPECT_EQ(floats(slice(counting({5'000'000}), 0, -1)), Floats{5'000'000});
}

TEST_F(CudaContext, PrintsWhereATensorLies) {
  EXPECT_EQ(text(counting({1000})), "f32[1000] on cuda:0 [1, 2, 3, ..., 998, 999, 1000]");
  const JaggedTensor x(counting({6}), Ragged::from_offsets(tensor(Ints{0, 2, 3})));
  EXPECT_THAT(text(x), testing::EndsWith("] on cuda:0 with lengths [2, 1]\n[[1, 2],\n [3]]"));
}

TEST_F(CudaContext, AWarmLoopNeitherAllocatesNorWaits) {
  const Tensor values = Random(1).normal({700, 2, 32}, DType::bfloat16);
  const auto step = [&] {
    const JaggedTensor key(values, Ragged::from_lengths({600, 3, 40}));
    const JaggedTensor query(values, Ragged::from_lengths({1, 1, 30}));
    to_padded(scaled_dot_product_attention(query, key, key));
  };
  step();
  context_->reset_counters();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(context_->counters().system_allocations, 0);
  EXPECT_EQ(context_->counters().synchronizations, 0);
  EXPECT_EQ(context_->counters().bytes_in_use, 2 * values.numel());
  context_->release_memory();
  EXPECT_EQ(context_->counters().bytes_cached, 0);
}

TEST_F(CudaContext, MemoryThatCannotBeHadIsAnErrorAndNoMore) {
  EXPECT_THAT([] { empty({1LL << 42}); },
              testing::ThrowsMessage<OutOfMemory>(testing::HasSubstr("empty: cannot allocate")));
  EXPECT_EQ(floats(full({1}, 7)), Floats{7});
}

TEST_F(CudaContext, AnErrorThatTheHostProgramHandledIsNotOurs) {
  const Tensor x = counting({2});
  const Tensor ids = tensor<int32_t>({1, 1});
  synchronize();
  void* data = nullptr;
  ASSERT_EQ(cudaMalloc(&data, size_t{1} << 60), cudaErrorMemoryAllocation);
  EXPECT_EQ(floats(index_add(x, 0, ids, x)), (Floats{1, 5}));
}

TEST_F(CudaContext, TheHopperKernelsNeedAHopperGpu) {
  EXPECT_INVALID(Context({.kernels = Kernels::hopper}), "the hopper kernels need a GPU");
#ifdef JAGGED_EMULATED
  EXPECT_THAT([] { Context({.kernels = Kernels::hopper, .device = Device::cuda(1)}); },
              testing::ThrowsMessage<DeviceError>(testing::HasSubstr("need exactly 9")));
#endif
}

TEST_F(CudaContext, EachFailedCudaCallThrowsAndLeaksNothing) {
#ifdef JAGGED_EMULATED
  const JaggedTensor query = with_context({}, [] { return Random(1).normal({1, 3}, {1, 8}); });
  const JaggedTensor key = with_context({}, [] { return Random(2).normal({260, 3}, {1, 8}); });
  const auto attend = [&] {
    const Tensor values = to(key.values(), Device::cuda());
    const JaggedTensor x(values, Ragged::from_offsets(to(key.offsets(), values.device())));
    const JaggedTensor q(to(query.values(), values.device()),
                         Ragged::from_lengths(query.lengths()));
    return floats(scaled_dot_product_attention(q, x, x));
  };
  const Floats expected = attend();
  context_->release_memory();
  const int64_t live = emulator::live_allocations();
  int failures = 0;
  for (bool failed = true; failed; ++failures) {
    SCOPED_TRACE(failures);
    failed = with_failing_call(failures, [&] { EXPECT_EQ(attend(), expected); });
    context_->release_memory();
    ASSERT_EQ(emulator::live_allocations(), live);
  }
  EXPECT_GT(failures, 40);
#else
  GTEST_SKIP() << "only the emulator can make CUDA fail";
#endif
}

}  // namespace
}  // namespace jagged::test
