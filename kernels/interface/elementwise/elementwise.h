#pragma once

#include <array>
#include <optional>
#include <span>

#include "jagged/detail/elementwise_function.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/strided.h"

namespace jagged::kernels {

inline constexpr int kMaxInputs = 3;

inline constexpr int kMaxChainSteps = 8;

struct ChainStep {
  // A source is the number of an input, or one of these.
  static constexpr uint8_t kPrevious = kMaxInputs;
  static constexpr uint8_t kNumber = kMaxInputs + 1;

  detail::Elementwise function = {};
  uint8_t operands = 0;
  std::array<uint8_t, kMaxInputs> sources = {};
  std::array<float, kMaxInputs> numbers = {};
};

struct ElementwiseArgs {
  // The result is number `kResult` among the arrays.
  static constexpr int kResult = kMaxInputs;

  detail::Elementwise function = {};
  // float32, int32 or int64. Inputs are converted to it, and the result from it.
  DType arithmetic = DType::float32;
  int inputs = 0;
  // All have the result's sizes, with a stride of 0 where one repeats. Without lengths they are
  // dense, and only their `rows` count. With lengths, all have `starts`, the unused ones too.
  std::array<Tokens, kMaxInputs + 1> arrays = {};
  std::optional<Lengths> lengths = {};
  // Such an input is one element of the arithmetic's dtype, on the host.
  std::array<bool, kMaxInputs> is_number = {};
  // Where a kernel on the host reports.
  Fault* fault = nullptr;
  // If there is one, it takes the place of `function`, and the arithmetic is float32.
  std::span<const ChainStep> chain = {};

  const Strided& result() const { return arrays[kResult].rows; }
  bool divides_integers() const {
    return arithmetic != DType::float32 && (function == detail::Elementwise::floor_divide ||
                                            function == detail::Elementwise::trunc_divide ||
                                            function == detail::Elementwise::remainder);
  }
};
JAGGED_DECLARE_KERNEL(elementwise, ElementwiseArgs);

}  // namespace jagged::kernels
