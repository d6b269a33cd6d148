// The softmaxes, and normalize. A team measures its chunk and then rescales it, reading it again
// from the cache. A split segment's measures are merged in between.

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cuda/reductions/fold.h"
#include "kernels/interface/reductions/reductions.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {
namespace {

JAGGED_DEVICE float exponential(float x) { return exp2(x * std::numbers::log2e_v<float>); }

// For terms that cannot overflow.
struct BoundedSum {
  using State = Compensated;

  static JAGGED_DEVICE State start() { return {0}; }
  static JAGGED_DEVICE State merge(const State& a, const State& b) { return a + b; }
};

// Sums term(element, place in the quad) over the chunk.
template <class Term>
JAGGED_DEVICE Quad<Compensated> sum_terms(const Teams& teams, const Share& share,
                                          const Term& term) {
  return fold<BoundedSum, float>(
      teams, share, [&](float x, int64_t /*row*/, int i) { return Compensated{term(x, i)}; });
}

struct Softmax {
  // The maximum, and the sum of exp(x - maximum).
  struct State {
    float top;
    Compensated sum;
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

  static JAGGED_DEVICE State start() { return {Largest::start(), {0}}; }
  static JAGGED_DEVICE State merge(const State& a, const State& b) {
    const float top = larger(a.top, b.top);
    return {top, a.sum.times(exponential(a.top - top)) + b.sum.times(exponential(b.top - top))};
  }
  JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share) const {
    const Quad<float> tops =
        fold<Largest, float>(teams, share, [](float x, int64_t /*row*/, int /*i*/) { return x; });
    const Quad<Compensated> sums =
        sum_terms(teams, share, [&](float x, int i) { return exponential(x - tops.at[i]); });
    Quad<State> states;
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) states.at[i] = {tops.at[i], sums.at[i]};
    return states;
  }
  JAGGED_DEVICE Coefficients coefficients(const State& state) const {
    const float sum = state.sum.value();
    return {state.top, 1 / sum, log2(sum) * std::numbers::ln2_v<float>};
  }
  JAGGED_DEVICE float apply(float x, const Coefficients& c) const {
    return gives_log ? (x - c.top) - c.log_of_sum : exponential(x - c.top) * c.reciprocal_of_sum;
  }
};

struct Normalize {
  // The sum of the squares of x * scale.
  struct State {
    float scale;
    Compensated squares;

    JAGGED_DEVICE Compensated at_scale(float smaller) const {
      if (smaller == scale) return squares;
      return squares.times(smaller / scale).times(smaller / scale);
    }
  };

  // One float cannot hold every norm's reciprocal.
  struct Coefficients {
    float scale;
    float factor;
  };

  // eps is shifted_eps / eps_scale, since it may lie outside float32's range too.
  float shifted_eps;
  float eps_scale;

  static Normalize with_eps(double eps) {
    const float scale = eps < 0x1p-64 ? kLargestScale : 1;
    return {static_cast<float>(std::min(eps * scale, 0x1p127)), scale};
  }

  static JAGGED_DEVICE State start() { return {kLargestScale, {0}}; }
  static JAGGED_DEVICE State merge(const State& a, const State& b) {
    const float scale = std::min(a.scale, b.scale);
    return {scale, a.at_scale(scale) + b.at_scale(scale)};
  }
  JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share) const {
    auto scales = Quad<float>::all(1);
    const auto square = [&](float x, int i) { return (x * scales.at[i]) * (x * scales.at[i]); };
    Quad<Compensated> sums = sum_terms(teams, share, square);
    bool is_out_of_range = false;
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      scales.at[i] = scale_for(sums.at[i].high);
      is_out_of_range |= i < share.columns && scales.at[i] != 1;
    }
    if (any_lane(is_out_of_range)) sums = sum_terms(teams, share, square);
    Quad<State> states;
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) states.at[i] = {scales.at[i], sums.at[i]};
    return states;
  }
  JAGGED_DEVICE Coefficients coefficients(const State& state) const {
    const float norm = std::sqrt(state.squares.value());
    if (norm < shifted_eps * (state.scale / eps_scale)) return {eps_scale, 1 / shifted_eps};
    return {state.scale, 1 / norm};
  }
  JAGGED_DEVICE float apply(float x, const Coefficients& c) const { return x * c.scale * c.factor; }
};

// A Method is a Reducer with measure(), and with apply() for the Coefficients that follow from
// that.
template <class Method>
struct RescaleJob {
  using State = typename Method::State;
  using Coefficients = typename Method::Coefficients;

  Teams teams;
  Method method;
  std::byte* result;
  State* partials;
  // For the launch that finishes split segments, whose measures are in their first slots.
  bool is_merged = false;

  JAGGED_DEVICE Quad<State> merged(const Share& share) const {
    auto states = Quad<State>::all(Method::start());
    const int64_t slot = teams.partial(share, 0);
    for_each_column(share, [&](int i) { states.at[i] = partials[slot + i]; });
    return states;
  }
  JAGGED_DEVICE void finish(const Share& share, const Quad<State>& states) const {
    auto coefficients = Quad<Coefficients>::all(method.coefficients(states.at[0]));
    JAGGED_UNROLL
    for (int i = 1; i < kQuad; ++i) {
      if (i < share.columns) coefficients.at[i] = method.coefficients(states.at[i]);
    }
    for_each_quad<float>(teams, share, [&](Quad<float> quad, const Cursor& at) {
      JAGGED_UNROLL
      for (int i = 0; i < kQuad; ++i) quad.at[i] = method.apply(quad.at[i], coefficients.at[i]);
      store_quad(quad, result, teams.x.dtype, teams.result_offset(share, at.row), at.count());
    });
  }
};

template <class Method>
JAGGED_KERNEL(kLoopThreads, 3)
void rescale_chunks(JAGGED_PARAMETER RescaleJob<Method> job) {
  job.teams.for_each_share([&](const Share& share) {
    if (job.is_merged && share.is_whole()) return;
    const auto states = job.is_merged ? job.merged(share) : job.method.measure(job.teams, share);
    if (job.is_merged || share.is_whole()) return job.finish(share, states);
    store_partial(job.teams, share, states, job.partials);
  });
}

template <class Method>
JAGGED_KERNEL(kLoopThreads, 3)
void merge_measures(JAGGED_PARAMETER RescaleJob<Method> job) {
  job.teams.for_each_split([&](const Share& share) {
    store_partial(job.teams, share, merge_partials<Method>(job.teams, share, job.partials),
                  job.partials);
  });
}

template <class Method>
void launch_rescaling(const Segments& x, const Method& method, std::byte* result,
                      Resources& resources) {
  using State = typename Method::State;
  const Gpu& gpu = resources.gpu();
  const Teams teams = teams_for(x, gpu);
  if ((teams.threads() == 0 || x.length == 0) && !teams.guard.is_needed()) return;
  const Scratch partials(resources, teams.partials() * static_cast<int64_t>(sizeof(State)));
  RescaleJob<Method> job{teams, method, result, partials.as<State>()};
  launch_loop(rescale_chunks<Method>, teams.threads(), gpu, job);
  if (!teams.splits()) return;
  launch_loop(merge_measures<Method>, teams.split_threads(), gpu, job);
  job.is_merged = true;
  launch_loop(rescale_chunks<Method>, teams.threads(), gpu, job);
}

}  // namespace

void rescale(const RescaleArgs& args, Resources& resources) {
  if (args.rescaling == Rescaling::normalize) {
    return launch_rescaling(args.x, Normalize::with_eps(args.eps), args.result, resources);
  }
  launch_rescaling(args.x, Softmax{args.rescaling == Rescaling::log_softmax}, args.result,
                   resources);
}

}  // namespace jagged::kernels::cuda
