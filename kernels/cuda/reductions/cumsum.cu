#include "kernels/cuda/reductions/fold.h"
#include "kernels/interface/reductions/reductions.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {
namespace {

template <class Number>
struct Job {
  using State = typename Sum<Number>::State;

  Teams teams;
  std::byte* result;
  // Each chunk's sums, and then those of the chunks before it.
  State* partials;
};

// Gives `carry` plus the values of the team's earlier rows, and adds all its rows to `carry`.
template <class State>
JAGGED_DEVICE State scan_team(const Teams& teams, const Share& share, State value, State& carry) {
  const auto rows_up = [&](State x, int rows) {
    return from_lane(x, (lane_index() - rows * teams.column_lanes) & (kLanes - 1));
  };
  for (int rows = 1; rows < teams.row_lanes; rows *= 2) {
    const State earlier = rows_up(value, rows);
    if (share.row_lane >= rows) value = value + earlier;
  }
  const State before = carry;
  if (teams.row_lanes == 1) {
    carry = carry + value;
    return before;
  }
  carry = carry + rows_up(value, share.row_lane - (teams.row_lanes - 1));
  const State earlier = rows_up(value, 1);
  return share.leads() ? before : before + earlier;
}

template <class Number>
JAGGED_KERNEL(kLoopThreads, 3)
void sum_chunks(JAGGED_PARAMETER Job<Number> job) {
  job.teams.for_each_share([&](const Share& share) {
    if (share.is_whole()) return;
    store_partial(job.teams, share, sum_chunk<Number>(job.teams, share), job.partials);
  });
}

template <class Number>
JAGGED_KERNEL(kLoopThreads, 3)
void scan_partials(JAGGED_PARAMETER Job<Number> job) {
  using State = typename Job<Number>::State;
  const Teams& teams = job.teams;
  teams.for_each_split([&](const Share& share) {
    const int64_t chunks = teams.chunking.chunks(share.length);
    for (int i = 0; i < kQuad && i < teams.x.width; ++i) {
      State carry(0);
      for (int64_t first = 0; first < chunks; first += teams.row_lanes) {
        const bool has_slot = first + share.row_lane < chunks && i < share.columns;
        const int64_t slot = teams.partial(share, first + share.row_lane) + i;
        const State before =
            scan_team<State>(teams, share, has_slot ? job.partials[slot] : State(0), carry);
        if (has_slot) job.partials[slot] = before;
      }
    }
  });
}

template <class Number>
JAGGED_KERNEL(kLoopThreads, 3)
void scan_chunks(JAGGED_PARAMETER Job<Number> job) {
  using State = typename Job<Number>::State;
  const Teams& teams = job.teams;
  teams.for_each_share([&](const Share& share) {
    auto carry = Quad<State>::all(State(0));
    if (share.chunk > 0) {
      const int64_t slot = teams.partial(share, share.chunk);
      for_each_column(share, [&](int i) { carry.at[i] = job.partials[slot + i]; });
    }
    const int64_t offset = first_offset(teams.x, share);
    for (Cursor at(teams, share); any_lane(at.count() > 0); at = at.next()) {
      Quad<Number> quad = load_at<Number>(teams.x, offset, at);
      State sum(0);
      if (teams.is_run()) {
        JAGGED_UNROLL
        for (const Number x : quad.at) sum = sum + static_cast<State>(x);
        sum = scan_team(teams, share, sum, carry.at[0]);
      }
      JAGGED_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        const auto x = static_cast<State>(quad.at[i]);
        sum = (teams.is_run() ? sum : scan_team(teams, share, x, carry.at[i])) + x;
        quad.at[i] = static_cast<Number>(sum);
      }
      if (at.count() == 0) continue;
      store_quad(quad, job.result, result_dtype(Reduction::sum, teams.x.dtype),
                 teams.result_offset(share, at.row), at.count());
    }
  });
}

template <class Number>
void launch(const CumsumArgs& args, Resources& resources) {
  using State = typename Job<Number>::State;
  const Gpu& gpu = resources.gpu();
  const Teams teams = teams_for(args.x, gpu);
  if ((teams.threads() == 0 || args.x.length == 0) && !teams.guard.is_needed()) return;
  const Scratch partials(resources, teams.partials() * static_cast<int64_t>(sizeof(State)));
  const Job<Number> job{teams, args.result, partials.as<State>()};
  if (teams.splits()) {
    launch_loop(sum_chunks<Number>, teams.threads(), gpu, job);
    launch_loop(scan_partials<Number>, teams.split_threads(), gpu, job);
  }
  launch_loop(scan_chunks<Number>, teams.threads(), gpu, job);
}

}  // namespace

void cumsum(const CumsumArgs& args, Resources& resources) {
  visit_accumulator(args.x.dtype, [&]<class T>(T) { launch<T>(args, resources); });
}

}  // namespace jagged::kernels::cuda
