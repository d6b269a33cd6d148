#pragma once

#include "kernels/cuda/reductions/fold.h"
#include "kernels/reductions.h"
#include "kernels/scratch.h"

// What the softmaxes and the norms share. A team measures its chunk and then rescales it, reading
// it again from the cache. A split segment's measures are merged in between.
namespace jagged::kernels::cuda {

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
    auto coefficients = Quad<Coefficients>::all(method.coefficients(teams.x, share, states.at[0]));
    JAGGED_UNROLL
    for (int i = 1; i < kQuad; ++i) {
      if (i < share.columns) coefficients.at[i] = method.coefficients(teams.x, share, states.at[i]);
    }
    for_each_quad<float>(teams, share, [&](Quad<float> quad, const Cursor& at) {
      if constexpr (requires { method.residual; }) quad = method.sum(teams.x, share, quad, at);
      method.apply(quad, coefficients, at);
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

}  // namespace jagged::kernels::cuda
