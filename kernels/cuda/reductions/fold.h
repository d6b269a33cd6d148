#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/reductions/float_sum.h"
#include "kernels/cuda/reductions/teams.h"

// What a team does together. A Reducer has a State, start(), and a commutative merge(a, b).
namespace jagged::kernels::cuda {

// Integers are summed unsigned, so that they may wrap around.
template <class Number>
struct Sum {
  using State = std::conditional_t<std::same_as<Number, float>, FloatSum, uint64_t>;

  static JAGGED_DEVICE State start() { return State(0); }
  static JAGGED_DEVICE State merge(const State& a, const State& b) { return a + b; }
};

// Another lane's `value`, of any type.
template <class T>
JAGGED_DEVICE T from_lane(T value, int lane) {
  struct Words {
    uint32_t at[sizeof(T) / 4];
  };
  auto words = std::bit_cast<Words>(value);
  JAGGED_UNROLL
  for (uint32_t& word : words.at) word = shuffle(word, lane);
  return std::bit_cast<T>(words);
}

// Where a lane is in a chunk.
struct Cursor {
  int64_t row;
  int64_t end;
  int step;
  int columns;
  bool is_run;

  JAGGED_DEVICE Cursor(const Teams& teams, const Share& share)
      : row(share.rows.begin + int64_t{share.row_lane} * (teams.is_run() ? kQuad : 1)),
        end(share.rows.end),
        step(teams.row_lanes * (teams.is_run() ? kQuad : 1)),
        columns(share.columns),
        is_run(teams.is_run()) {}

  // The elements of the quad here.
  JAGGED_DEVICE int count() const {
    if (row >= end) return 0;
    return is_run ? static_cast<int>(std::min<int64_t>(end - row, int64_t{kQuad})) : columns;
  }
  JAGGED_DEVICE int64_t row_of(int element) const { return is_run ? row + element : row; }
  JAGGED_DEVICE Cursor next() const {
    Cursor moved = *this;
    moved.row += step;
    return moved;
  }
};

template <class Number>
JAGGED_DEVICE Quad<Number> load_at(const Segments& x, int64_t first_offset, const Cursor& at) {
  if (at.count() == 0) return {};
  return load_quad<Number>(x.data, x.dtype, first_offset + at.row * x.width, at.count());
}

// The offset of row 0 in a lane's columns. An idle lane's segment may not exist.
JAGGED_DEVICE int64_t first_offset(const Segments& x, const Share& share) {
  return share.columns == 0 ? 0 : x.offset(share.segment, 0) + share.column;
}

// Calls body(quad, cursor) for each of a lane's quads, with the next one's load under way.
template <class Number, class Body>
JAGGED_DEVICE void for_each_quad(const Teams& teams, const Share& share, const Body& body) {
  const int64_t offset = first_offset(teams.x, share);
  Cursor at(teams, share);
  Quad<Number> quad = load_at<Number>(teams.x, offset, at);
  for (; at.count() > 0; at = at.next()) {
    const Quad<Number> next = load_at<Number>(teams.x, offset, at.next());
    body(quad, at);
    quad = next;
  }
}

// Gives every lane the team's states for its columns; in a run, four times the same.
template <class Reducer, class State>
JAGGED_DEVICE Quad<State> merge_team(const Teams& teams, Quad<State> states) {
  const auto across_rows = [&](State state) {
    for (int distance = teams.column_lanes; distance < teams.size(); distance *= 2) {
      state = Reducer::merge(state, from_lane(state, lane_index() ^ distance));
    }
    return state;
  };
  if (teams.is_run()) {
    return Quad<State>::all(across_rows(Reducer::merge(
        Reducer::merge(states.at[0], states.at[1]), Reducer::merge(states.at[2], states.at[3]))));
  }
  JAGGED_UNROLL
  for (State& state : states.at) state = across_rows(state);
  return states;
}

// Merges lift(element, row, place in the quad) over the chunk.
template <class Reducer, class Number, class Lift>
JAGGED_DEVICE auto fold(const Teams& teams, const Share& share, const Lift& lift) {
  auto states = Quad<typename Reducer::State>::all(Reducer::start());
  for_each_quad<Number>(teams, share, [&](const Quad<Number>& quad, const Cursor& at) {
    JAGGED_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < at.count()) {
        states.at[i] = Reducer::merge(states.at[i], lift(quad.at[i], at.row_of(i), i));
      }
    }
  });
  return merge_team<Reducer>(teams, states);
}

template <class Number>
JAGGED_DEVICE auto sum_chunk(const Teams& teams, const Share& share) {
  return fold<Sum<Number>, Number>(teams, share, [](Number x, int64_t /*row*/, int /*i*/) {
    return static_cast<typename Sum<Number>::State>(x);
  });
}

// Calls body(i) for each of a lane's columns.
template <class Body>
JAGGED_DEVICE void for_each_column(const Share& share, const Body& body) {
  JAGGED_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    if (i < share.columns) body(i);
  }
}

template <class State>
JAGGED_DEVICE void store_partial(const Teams& teams, const Share& share, const Quad<State>& states,
                                 State* partials) {
  if (!share.leads()) return;
  State* slot = partials + teams.partial(share, share.chunk);
  for_each_column(share, [&](int i) { slot[i] = states.at[i]; });
}

// The states of a whole split segment.
template <class Reducer, class State>
JAGGED_DEVICE Quad<State> merge_partials(const Teams& teams, const Share& share,
                                         const State* partials) {
  auto states = Quad<State>::all(Reducer::start());
  const int64_t chunks = teams.chunking.chunks(share.length);
  for (int64_t chunk = share.row_lane; chunk < chunks; chunk += teams.row_lanes) {
    const int64_t slot = teams.partial(share, chunk);
    for_each_column(
        share, [&](int i) { states.at[i] = Reducer::merge(states.at[i], partials[slot + i]); });
  }
  return merge_team<Reducer>(teams, states);
}

}  // namespace jagged::kernels::cuda
