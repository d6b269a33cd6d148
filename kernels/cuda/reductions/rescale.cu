// The softmaxes, and normalize.

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cuda/reductions/rescale.h"

namespace jagged::kernels::cuda {
namespace {

JAGGED_DEVICE float exponential(float x) { return exp2(x * std::numbers::log2e_v<float>); }

struct Softmax {
  // The maximum, and the sum of exp(x - maximum).
  struct State {
    double top;
    double sum;
  };
  // A finite start lets a chunk that is all -inf add nothing, instead of NaN. A NaN reaches the sum
  // through its exponential.
  struct Largest {
    using State = float;
    static JAGGED_DEVICE float start() { return std::numeric_limits<float>::lowest(); }
    static JAGGED_DEVICE float merge(float a, float b) { return larger(a, b); }
  };

  struct Coefficients {
    float top;
    float reciprocal_of_sum;
    float log_of_sum;
  };

  bool gives_log;

  static JAGGED_DEVICE State start() { return {Largest::start(), 0}; }
  static JAGGED_DEVICE State merge(const State& a, const State& b) {
    const double top = a.top > b.top ? a.top : b.top;
    return {top, a.sum * exponential(static_cast<float>(a.top - top)) +
                     b.sum * exponential(static_cast<float>(b.top - top))};
  }
  JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share) const {
    const Quad<float> tops =
        fold<Largest, float>(teams, share, [](float x, int64_t /*row*/, int /*i*/) { return x; });
    const Quad<double> sums = fold<Sum<float>, float>(
        teams, share, [&](float x, int64_t /*row*/, int i) { return exponential(x - tops.at[i]); });
    Quad<State> states;
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) states.at[i] = {tops.at[i], sums.at[i]};
    return states;
  }
  JAGGED_DEVICE Coefficients coefficients(const Segments& /*x*/, const Share& /*share*/,
                                          const State& state) const {
    const auto sum = static_cast<float>(state.sum);
    return {static_cast<float>(state.top), 1 / sum, log2(sum) * std::numbers::ln2_v<float>};
  }
  JAGGED_DEVICE void apply(Quad<float>& x, const Quad<Coefficients>& c,
                           const Cursor& /*at*/) const {
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const float below = x.at[i] - c.at[i].top;
      x.at[i] =
          gives_log ? below - c.at[i].log_of_sum : exponential(below) * c.at[i].reciprocal_of_sum;
    }
  }
};

struct Normalize : Sum<float> {
  struct Coefficients {
    float first;
    float second;
  };

  double eps;

  JAGGED_DEVICE Quad<double> measure(const Teams& teams, const Share& share) const {
    return fold<Normalize, float>(teams, share,
                                  [](double x, int64_t /*row*/, int /*i*/) { return x * x; });
  }
  JAGGED_DEVICE Coefficients coefficients(const Segments& /*x*/, const Share& /*share*/,
                                          double squares) const {
    const double root = std::sqrt(squares);
    const double norm = root < eps ? eps : root;
    // One float cannot hold every norm's reciprocal.
    const float first = norm < 0x1p-64 ? 0x1p64F : norm > 0x1p64 ? 0x1p-32F : 1;
    return {first, static_cast<float>(1 / (norm * first))};
  }
  JAGGED_DEVICE void apply(Quad<float>& x, const Quad<Coefficients>& c,
                           const Cursor& /*at*/) const {
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) x.at[i] = x.at[i] * c.at[i].first * c.at[i].second;
  }
};

}  // namespace

void rescale(const RescaleArgs& args, Resources& resources) {
  if (args.rescaling == Rescaling::normalize) {
    return launch_rescaling(args.x, Normalize{{}, args.eps}, args.result, resources);
  }
  launch_rescaling(args.x, Softmax{args.rescaling == Rescaling::log_softmax}, args.result,
                   resources);
}

}  // namespace jagged::kernels::cuda
