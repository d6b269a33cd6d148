// It does not quantize x, so the other back ends' rounding shows against it.

#include "kernels/interface/linear/int8_linear.h"

#include <bit>
#include <vector>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {
namespace {

// Times H / 64.
std::vector<double> rotated_row(const Int8LinearArgs& args, int64_t row) {
  std::vector<double> rotated(args.groups() * kGroupSize);
  for (int64_t k = 0; k < args.depth; ++k) {
    const double x = load_element<double>(args.x.at(row, k), args.x.dtype) / kGroupSize;
    for (int64_t i = 0; i < kGroupSize; ++i) {
      const bool is_negated = std::popcount(static_cast<uint64_t>(i & k)) % 2 != 0;
      rotated[k - k % kGroupSize + i] += is_negated ? -x : x;
    }
  }
  return rotated;
}

int stored_weight(const Int8LinearArgs& args, int64_t n, int64_t k) {
  const std::byte* panel = args.q + n / kPanelWidth * args.panel_bytes();
  const std::byte* quad = panel + (k / kQuadSize * kPanelWidth + n % kPanelWidth) * kQuadSize;
  return std::to_integer<int>(quad[k % kQuadSize]) - kWeightOffset;
}

}  // namespace

void int8_linear(const Int8LinearArgs& args, Resources& /*resources*/) {
  const auto& [bias, activation] = args.epilogue;
  for (int64_t m = 0; m < args.rows; ++m) {
    const std::vector<double> x = rotated_row(args, m);
    for (int64_t n = 0; n < args.columns; ++n) {
      double sum = 0;
      for (int64_t k = 0; k < std::ssize(x); ++k) sum += x[k] * stored_weight(args, n, k);
      sum *= args.scales[n];
      if (bias) sum += load_element<double>(bias->at(0, n), bias->dtype);
      if (activation) sum = evaluate(*activation, sum);
      store_element(sum, args.out.at(m, n), args.out.dtype);
    }
  }
}

}  // namespace jagged::kernels::reference
