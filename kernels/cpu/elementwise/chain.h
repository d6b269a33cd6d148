#pragma once

#include <algorithm>

#include "kernels/cpu/elementwise/runs.h"
#include "kernels/interface/elementwise/elementwise.h"

namespace jagged::kernels::cpu {

// Runs a chain a strip at a time, so that what passes between its steps stays in the first cache.
// It is for one thread, and on the stack.
class ChainRun {
 public:
  // No call takes more than `most` elements.
  ChainRun(std::span<const ChainStep> chain, int64_t most) : chain_(chain) {
    for (size_t s = 0; s < chain.size(); ++s) {
      const ChainStep& step = chain[s];
      runs_[s] = vector_run(step.function);
      if (runs_[s] == nullptr) runs_[s] = plain_run(step.function, DType::float32);
      for (int k = 0; k < step.operands; ++k) {
        if (step.sources[k] != ChainStep::kNumber) continue;
        std::fill_n(numbers_[s][k], std::min(most, kStrip), step.numbers[k]);
      }
    }
  }

  // As an ElementwiseRun.
  void operator()(std::span<std::byte* const> inputs, std::byte* result, int64_t count) {
    for (int64_t done = 0; done < count; done += kStrip) {
      const int64_t skipped = done * element_size(DType::float32);
      for (size_t s = 0; s < chain_.size(); ++s) {
        const std::byte* operands[kMaxInputs] = {};
        for (int k = 0; k < chain_[s].operands; ++k) {
          const int source = chain_[s].sources[k];
          operands[k] = source == ChainStep::kNumber     ? bytes(numbers_[s][k])
                        : source == ChainStep::kPrevious ? bytes(between_[(s + 1) % 2])
                                                         : inputs[source] + skipped;
        }
        runs_[s](operands, s + 1 == chain_.size() ? result + skipped : bytes(between_[s % 2]),
                 std::min(kStrip, count - done));
      }
    }
  }

 private:
  static constexpr int64_t kStrip = 8 * kGrain;

  static std::byte* bytes(float* floats) { return reinterpret_cast<std::byte*>(floats); }

  std::span<const ChainStep> chain_;
  ElementwiseRun runs_[kMaxChainSteps];
  alignas(64) float numbers_[kMaxChainSteps][kMaxInputs][kStrip];
  alignas(64) float between_[2][kStrip];
};

}  // namespace jagged::kernels::cpu
