#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cuda/reductions/fold.h"
#include "kernels/interface/reductions/ranking.h"
#include "kernels/interface/reductions/reductions.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cuda {
namespace {

template <class Number>
struct Summing : Sum<Number> {
  using State = typename Sum<Number>::State;

  static JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share, Reduction) {
    return sum_chunk<Number>(teams, share);
  }
  static JAGGED_DEVICE void finish(const Segments& x, const Share& share, int64_t column, State sum,
                                   Reduction reduction, std::byte* result) {
    auto value = static_cast<Number>(sum);
    if constexpr (std::same_as<Number, float>) {
      if (reduction == Reduction::mean) value = sum.mean(share.length);
    }
    store_number(value, result, result_dtype(reduction, x.dtype), share.segment * x.width + column);
  }
};

// With its exponent apart, so that no order of the factors overflows unless the product does.
class FloatProduct {
 public:
  FloatProduct() = default;
  JAGGED_DEVICE explicit FloatProduct(float x, int exponent = 0) {
    // Far past any float, and far from overflowing an int.
    constexpr int kFarthest = 1 << 29;
    int own = 0;
    fraction_ = std::frexp(x, &own);
    exponent_ = std::clamp(exponent + (std::isfinite(x) ? own : 0), -kFarthest, int{kFarthest});
  }

  JAGGED_DEVICE explicit operator float() const { return std::ldexp(fraction_, exponent_); }
  friend JAGGED_DEVICE FloatProduct operator*(const FloatProduct& a, const FloatProduct& b) {
    return FloatProduct(a.fraction_ * b.fraction_, a.exponent_ + b.exponent_);
  }

 private:
  float fraction_;
  int exponent_;
};

template <class Number>
struct Multiplying {
  using State = std::conditional_t<std::same_as<Number, float>, FloatProduct, uint64_t>;

  static JAGGED_DEVICE State start() { return State(1); }
  static JAGGED_DEVICE State merge(const State& a, const State& b) { return a * b; }
  static JAGGED_DEVICE Quad<State> measure(const Teams& teams, const Share& share, Reduction) {
    return fold<Multiplying, Number>(
        teams, share, [](Number x, int64_t /*row*/, int /*i*/) { return static_cast<State>(x); });
  }
  static JAGGED_DEVICE void finish(const Segments& x, const Share& share, int64_t column,
                                   State product, Reduction reduction, std::byte* result) {
    store_number(static_cast<Number>(product), result, result_dtype(reduction, x.dtype),
                 share.segment * x.width + column);
  }
};

// max and min find a row too, and then read their value from it.
template <class Number>
struct Seeking {
  using State = Ranked;

  static JAGGED_DEVICE Ranked start() { return {}; }
  static JAGGED_DEVICE Ranked merge(const Ranked& a, const Ranked& b) {
    const bool keeps = a.precedes(b);
    return {keeps ? a.key : b.key, keeps ? a.row : b.row};
  }
  static JAGGED_DEVICE Quad<Ranked> measure(const Teams& teams, const Share& share,
                                            Reduction reduction) {
    const bool largest = seeks_largest(reduction);
    return fold<Seeking, Number>(teams, share, [&](Number x, int64_t row, int /*i*/) {
      // Negating a float, unlike inverting its key, lets NaN win in both directions.
      if constexpr (std::same_as<Number, float>) return Ranked::of(largest ? x : -x, row, true);
      return Ranked::of(x, row, largest);
    });
  }
  static JAGGED_DEVICE Number of_nothing(bool largest, DType dtype) {
    using Limits = std::numeric_limits<Number>;
    if constexpr (Limits::has_infinity) return largest ? -Limits::infinity() : Limits::infinity();
    if (!largest) return Limits::max();
    return dtype == DType::boolean ? 0 : Limits::min();
  }
  static JAGGED_DEVICE void finish(const Segments& x, const Share& share, int64_t column,
                                   const Ranked& best, Reduction reduction, std::byte* result) {
    const int64_t offset = share.segment * x.width + column;
    if (gives_index(reduction)) {
      reinterpret_cast<int64_t*>(result)[offset] = best.is_element() ? best.row : -1;
      return;
    }
    const Number value =
        best.is_element()
            ? load_number<Number>(x.data, x.dtype, x.offset(share.segment, best.row) + column)
            : of_nothing(seeks_largest(reduction), x.dtype);
    store_number(value, result, x.dtype, offset);
  }
};

template <class Reducer>
struct Job {
  using State = typename Reducer::State;

  Teams teams;
  Reduction reduction;
  std::byte* result;
  State* partials;

  JAGGED_DEVICE void finish(const Share& share, const Quad<State>& states) const {
    if (!share.leads()) return;
    for_each_column(share, [&](int i) {
      Reducer::finish(teams.x, share, share.column + i, states.at[i], reduction, result);
    });
  }
};

template <class Reducer>
JAGGED_KERNEL(kLoopThreads, 3)
void reduce_chunks(JAGGED_PARAMETER Job<Reducer> job) {
  job.teams.for_each_share([&](const Share& share) {
    const auto states = Reducer::measure(job.teams, share, job.reduction);
    if (share.is_whole()) return job.finish(share, states);
    store_partial(job.teams, share, states, job.partials);
  });
}

template <class Reducer>
JAGGED_KERNEL(kLoopThreads, 3)
void merge_chunks(JAGGED_PARAMETER Job<Reducer> job) {
  job.teams.for_each_split([&](const Share& share) {
    job.finish(share, merge_partials<Reducer>(job.teams, share, job.partials));
  });
}

template <class Reducer>
void launch(const ReduceArgs& args, Resources& resources) {
  using State = typename Reducer::State;
  const Gpu& gpu = resources.gpu();
  const Teams teams = teams_for(args.x, gpu);
  if (teams.is_idle()) return;
  const Scratch partials(resources, teams.partials() * static_cast<int64_t>(sizeof(State)));
  const Job<Reducer> job{teams, args.reduction, args.result, partials.as<State>()};
  launch_loop(reduce_chunks<Reducer>, teams.threads(), gpu, job);
  if (teams.splits()) launch_loop(merge_chunks<Reducer>, teams.split_threads(), gpu, job);
}

template <class Number>
void reduce_as(const ReduceArgs& args, Resources& resources) {
  if (args.reduction == Reduction::prod) return launch<Multiplying<Number>>(args, resources);
  is_sum(args.reduction) ? launch<Summing<Number>>(args, resources)
                         : launch<Seeking<Number>>(args, resources);
}

}  // namespace

void reduce(const ReduceArgs& args, Resources& resources) {
  visit_accumulator(args.x.dtype, [&]<class T>(T) { reduce_as<T>(args, resources); });
}

}  // namespace jagged::kernels::cuda
