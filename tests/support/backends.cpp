#include "tests/support/backends.h"

#include <hwy/targets.h>

namespace jagged::test {

std::vector<TestedBackend> simd_backends() {
  std::vector<TestedBackend> backends;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    backends.push_back({hwy::TargetName(target), Kernels::tuned, target});
  }
  return backends;
}

std::vector<TestedBackend> all_backends() {
  std::vector<TestedBackend> backends = simd_backends();
  backends.push_back({"Reference", Kernels::reference, 0});
  return backends;
}

BackendTest::BackendTest()
    : context_({.threads = 3, .kernels = GetParam().kernels}), scope_(context_) {
  hwy::SetSupportedTargetsForTest(GetParam().simd_target);
}

BackendTest::~BackendTest() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace jagged::test
