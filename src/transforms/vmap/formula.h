#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "src/core/tensor/shape.h"
#include "src/ir/graph.h"

namespace jagged::tracing {

// A tensor's elements, exactly, as a function of their indices i and j in at most two dimensions.
// Masks are made of these, however a model spells them.
struct Formula {
  static constexpr int64_t kStart = -kMaxElements;

  // per_i * i + per_j * j + constant. Only integers have the first two.
  struct Line {
    int64_t per_i = 0;
    int64_t per_j = 0;
    double constant = 0;

    bool is_constant() const { return per_i == 0 && per_j == 0; }
    friend bool operator==(const Line&, const Line&) = default;
  };
  // It holds from this offset j - i up to the next piece's.
  struct Piece {
    int64_t from = kStart;
    Line line;
  };

  // Those of i and j, in order.
  Dims dims = {};
  std::vector<Piece> pieces = {};

  static Formula of(double constant) { return {.pieces = {{.line = {.constant = constant}}}}; }
  // For one element, or for a matrix that is constant along its diagonals, as a stored mask is.
  static std::optional<Formula> of(const Tensor& constant);

  std::optional<double> constant() const;
  // Whether only j - i matters.
  bool follows_offset() const;

  // The same elements after a view. `moved` gives each dimension's new position, if it has one.
  std::optional<Formula> moved(const std::function<std::optional<int64_t>(int64_t)>& moved) const;
  Formula sliced(int64_t dim, int64_t start) const;

  // Joins equal pieces. Nothing if there are many, or a number is too large to be exact.
  std::optional<Formula> tidied() &&;
};

// Of an elementwise node or a conversion, from those of its inputs, in the result's dimensions.
std::optional<Formula> elementwise_formula(const Graph& graph, const Node& node,
                                           const std::vector<Formula>& inputs);

}  // namespace jagged::tracing
