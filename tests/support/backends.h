#pragma once

#include <gtest/gtest.h>
#include <jagged/jagged.h>

#include <optional>
#include <string>
#include <vector>

namespace jagged::test {

struct TestedBackend {
  std::string name;
  Kernels kernels = Kernels::tuned;
  // Highway's bit for the instruction set, or 0.
  int64_t simd_target = 0;
  bool cuda = false;
  // Whether the helpers of tensors.h build their Raggeds on the GPU.
  bool gpu_lengths = false;
  // Whether the kernels are told of 100 KiB of shared memory, whatever the GPU has.
  bool lean = false;
};

// The tuned kernels on each SIMD target that this build and this host have.
std::vector<TestedBackend> simd_backends();
// CUDA with lengths on the host, and with lengths on the GPU and the tiles of a smaller chip.
// The two choices do not touch each other, so two of their four pairs cover them.
std::vector<TestedBackend> cuda_backends();
// Both of those lists.
std::vector<TestedBackend> tuned_backends();
// The same, and the reference.
std::vector<TestedBackend> all_backends();
// One for the CPU and the two for CUDA: for what has no kernel of its own.
std::vector<TestedBackend> devices();

// `backends` and the wgmma kernels, for the tests of forward attention. Their name sets them apart,
// so that on a GPU their faults cannot end the others' process.
std::vector<TestedBackend> with_hopper(std::vector<TestedBackend> backends);

bool builds_raggeds_on_gpu();

// Runs a test in a context of three threads, or of a stream of its own. Without a GPU, a CUDA test
// is skipped, or fails if JAGGED_REQUIRE_CUDA is set.
class OnBackend : public testing::Test {
 protected:
  void start(const TestedBackend& backend, std::shared_ptr<Allocator> (*gpu_allocator)() = nullptr);
  void TearDown() override;

  std::shared_ptr<CUstream_st> stream_;
  std::optional<Context> context_;
  std::optional<ContextScope> scope_;
};

class BackendTest : public OnBackend, public testing::WithParamInterface<TestedBackend> {
 protected:
  void SetUp() override { start(GetParam()); }
};

class CudaTest : public OnBackend {
 protected:
  void SetUp() override { start({.name = "Cuda", .cuda = true}); }
};

template <class Function>
auto with_context(const ContextOptions& options, const Function& function) {
  Context context(options);
  const ContextScope scope(context);
  return function();
}

}  // namespace jagged::test

#define JAGGED_TEST_ON(backends, Suite)                          \
  class Suite : public BackendTest {};                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(backends), \
                           [](const auto& test) { return test.param.name; })
