#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cuda/platform.h"

// float64's accuracy and range from float32's instructions, which most cards run 64 times as fast.
namespace jagged::kernels::cuda {

// A sum, and what its additions rounded off.
struct Compensated {
  float high;
  float low = 0;

  // An infinite sum has NaN in its low part.
  JAGGED_DEVICE float value() const { return std::isfinite(high) ? high + low : high; }
  // Exact for a power of two.
  JAGGED_DEVICE Compensated times(float factor) const { return {high * factor, low * factor}; }

  // Knuth's two-sum, which gives the same bits in either order.
  friend JAGGED_DEVICE Compensated operator+(const Compensated& a, const Compensated& b) {
    const float sum = a.high + b.high;
    const float from_b = sum - a.high;
    return {sum, (a.low + b.low) + ((a.high - (sum - from_b)) + (b.high - from_b))};
  }
};

// A compensated sum that shrinks when it nears the end of float32's range, so that a later term, or
// a mean's division, can bring it back.
class FloatSum {
 public:
  FloatSum() = default;
  JAGGED_DEVICE explicit FloatSum(float x) : sum_{x}, scale_(1) {}

  JAGGED_DEVICE explicit operator float() const { return unscaled(sum_.value()); }

  JAGGED_DEVICE float mean(int64_t count) const {
    const auto size = static_cast<float>(count);
    const float quotient = sum_.high / size;
    if (!std::isfinite(quotient)) return quotient;
    const auto size_error = static_cast<float>(count - static_cast<int64_t>(size));
    const float rest = fma(-quotient, size, sum_.high) + fma(-quotient, size_error, sum_.low);
    return unscaled(quotient + rest / size);
  }

  friend JAGGED_DEVICE FloatSum operator+(FloatSum a, const FloatSum& b) {
    const Compensated sum = a.sum_ + b.sum_;
    if (a.scale_ * b.scale_ == 1 && absolute(sum.high) < 0x1p126F) {
      a.sum_ = sum;
    } else {
      a.sum_ = a.shrunk() + b.shrunk();
      a.scale_ = kShrinking;
    }
    return a;
  }

 private:
  static constexpr float kShrinking = 0x1p-40F;

  JAGGED_DEVICE Compensated shrunk() const { return sum_.times(scale_ == 1 ? kShrinking : 1); }
  JAGGED_DEVICE float unscaled(float x) const { return scale_ == 1 ? x : x * (1 / kShrinking); }

  Compensated sum_;
  float scale_;
};

inline constexpr float kLargestScale = 0x1p90F;

// The power of two by which to multiply some numbers, so that their squares neither overflow nor
// underflow. `squares` is their sum without it. Nearly always 1.
JAGGED_DEVICE float scale_for(float squares) {
  if (squares < 0x1p-74F) return kLargestScale;
  return squares < 0x1p100F ? 1 : 0x1p-80F;
}

}  // namespace jagged::kernels::cuda
