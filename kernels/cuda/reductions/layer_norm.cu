#include <cmath>

#include "kernels/cuda/reductions/rescale.h"

namespace jagged::kernels::cuda {
namespace {

// A weight or a bias.
struct Parameter {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t stride = 1;

  static Parameter of(const std::optional<Strided>& list) {
    return list ? Parameter{list->data, list->dtype, list->strides[0]} : Parameter{};
  }
  JAGGED_DEVICE Quad<float> load(const Cursor& at, float otherwise) const {
    auto quad = Quad<float>::all(otherwise);
    if (data == nullptr) return quad;
    if (stride == 1) return load_quad<float>(data, dtype, at.row, at.count());
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < at.count()) quad.at[i] = load_number<float>(data, dtype, (at.row + i) * stride);
    }
    return quad;
  }
};

// One pass gives both moments: in float64 and about the row's first element, they do not cancel.
struct LayerNorm {
  struct State {
    double sum;
    double squares;
  };

  struct Coefficients {
    float center;
    float factor;
    float shift;
  };

  Parameter weight;
  Parameter bias;
  double eps;
  bool centers;

  static JAGGED_DEVICE State start() { return {0, 0}; }
  static JAGGED_DEVICE State merge(const State& a, const State& b) {
    return {a.sum + b.sum, a.squares + b.squares};
  }
  static JAGGED_DEVICE State about(double first, double x) {
    return {x - first, (x - first) * (x - first)};
  }
  JAGGED_DEVICE double pivot(const Segments& x, const Share& share) const {
    if (!centers || share.rows.empty()) return 0;
    return load_number<float>(x.data, x.dtype, x.offset(share.segment, 0));
  }
  JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share) const {
    const double first = pivot(teams.x, share);
    return fold<LayerNorm, float>(
        teams, share, [&](double x, int64_t /*row*/, int /*i*/) { return about(first, x); });
  }
  JAGGED_DEVICE Coefficients coefficients(const Segments& x, const Share& share,
                                          const State& state) const {
    return from_moments(share, state, pivot(x, share));
  }
  JAGGED_DEVICE Coefficients from_moments(const Share& share, const State& state,
                                          double first) const {
    const auto size = static_cast<double>(share.length);
    const double offset = centers ? state.sum / size : 0;
    const double factor = 1 / std::sqrt(state.squares / size - offset * offset + eps);
    const double mean = first + offset;
    const auto center = static_cast<float>(mean);
    return {center, static_cast<float>(factor), static_cast<float>((center - mean) * factor)};
  }
  JAGGED_DEVICE void apply(Quad<float>& x, const Quad<Coefficients>& c, const Cursor& at) const {
    const Quad<float> weights = weight.load(at, 1);
    const Quad<float> biases = bias.load(at, 0);
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const float standard = fma(x.at[i] - c.at[i].center, c.at[i].factor, c.at[i].shift);
      x.at[i] = fma(standard, weights.at[i], biases.at[i]);
    }
  }
};

// The same on the sum of two arrays.
struct ResidualNorm {
  using State = LayerNorm::State;
  using Coefficients = LayerNorm::Coefficients;

  LayerNorm norm;
  const std::byte* residual;

  static JAGGED_DEVICE State start() { return LayerNorm::start(); }
  static JAGGED_DEVICE State merge(const State& a, const State& b) {
    return LayerNorm::merge(a, b);
  }
  JAGGED_DEVICE Quad<float> sum(const Segments& x, const Share& share, Quad<float> quad,
                                const Cursor& at) const {
    const auto other = load_quad<float>(residual, x.dtype, share.rows_before + at.row, at.count());
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) quad.at[i] += other.at[i];
    return quad;
  }
  JAGGED_DEVICE double pivot(const Segments& x, const Share& share) const {
    if (!norm.centers || share.rows.empty()) return 0;
    return norm.pivot(x, share) + load_number<float>(residual, x.dtype, share.rows_before);
  }
  JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share) const {
    const double first = pivot(teams.x, share);
    auto states = Quad<State>::all(start());
    for_each_quad<float>(teams, share, [&](const Quad<float>& quad, const Cursor& at) {
      const Quad<float> x = sum(teams.x, share, quad, at);
      JAGGED_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        if (i < at.count()) states.at[i] = merge(states.at[i], LayerNorm::about(first, x.at[i]));
      }
    });
    return merge_team<LayerNorm>(teams, states);
  }
  JAGGED_DEVICE Coefficients coefficients(const Segments& x, const Share& share,
                                          const State& state) const {
    return norm.from_moments(share, state, pivot(x, share));
  }
  JAGGED_DEVICE void apply(Quad<float>& x, const Quad<Coefficients>& c, const Cursor& at) const {
    norm.apply(x, c, at);
  }
};

}  // namespace

void layer_norm(const LayerNormArgs& args, Resources& resources) {
  const LayerNorm method{Parameter::of(args.weight), Parameter::of(args.bias), args.eps,
                         args.centers};
  if (args.residual == nullptr) return launch_rescaling(args.x, method, args.result, resources);
  launch_rescaling(args.x, ResidualNorm{method, args.residual}, args.result, resources);
}

}  // namespace jagged::kernels::cuda
