#pragma once

#include <gtest/gtest.h>
#include <jagged/jagged.h>

#include <string>
#include <vector>

namespace jagged::test {

struct TestedBackend {
  std::string name;
  Kernels kernels;
  // Highway's bit for the instruction set, or 0.
  int64_t simd_target;
};

// The tuned kernels on each SIMD target that this build and this host have.
std::vector<TestedBackend> simd_backends();
// The same, and the reference.
std::vector<TestedBackend> all_backends();

// Runs a test with a three-thread context on its back end.
class BackendTest : public testing::TestWithParam<TestedBackend> {
 protected:
  BackendTest();
  ~BackendTest() override;

  Context context_;
  ContextScope scope_;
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
