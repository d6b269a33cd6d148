#include "src/transforms/vmap/formula.h"

#include <algorithm>
#include <cmath>

#include "jagged/views.h"
#include "src/core/symbols/tracer.h"

namespace jagged::tracing {
namespace {

constexpr size_t kMaxPieces = 16;
// With these, no length that fits in memory overflows an int32 or leaves a double's exact range.
constexpr int64_t kSteepest = 16;
constexpr double kLargestInteger = 1 << 30;

bool is_exact(double x, DType dtype) { return is_floating_point(dtype) || std::abs(x) < 1 << 24; }

// A weight fails this, before all of it is read.
bool starts_like_a_mask(const Tensor& matrix) {
  const std::vector<float> x = slice(slice(matrix, 0, 0, 3), 1, 0, 3).to_vector<float>();
  return x[0] == x[4] && x[1] == x[5] && x[3] == x[7];
}

}  // namespace

std::optional<Formula> Formula::of(const Tensor& constant) {
  const TracerScope untraced(nullptr);
  const DType dtype = constant.dtype();
  if (constant.numel() == 1) {
    const double x = constant.to_vector<float>()[0];
    return is_exact(x, dtype) ? std::optional(of(x)) : std::nullopt;
  }
  const int64_t rank = constant.dim();
  const int64_t size = rank >= 2 ? constant.size(-1).value() : 0;
  if (size < 3 || constant.size(-2) != size || constant.numel() != size * size) return std::nullopt;
  const Tensor matrix = view(constant, {size, size});
  if (!starts_like_a_mask(matrix)) return std::nullopt;
  const std::vector<float> all = matrix.to_vector<float>();
  for (int64_t i = size; i < size * size; ++i) {
    if (i % size != 0 && all[i] != all[i - size - 1]) return std::nullopt;
  }
  Formula formula{.dims = {rank - 2, rank - 1}};
  for (int64_t offset = 1 - size; offset < size; ++offset) {
    const double x = all[offset < 0 ? -offset * size : offset];
    if (!is_exact(x, dtype)) return std::nullopt;
    formula.pieces.push_back({offset == 1 - size ? kStart : offset, {.constant = x}});
  }
  return std::move(formula).tidied();
}

std::optional<double> Formula::constant() const {
  const bool is_constant = pieces.size() == 1 && pieces[0].line.is_constant();
  return is_constant ? std::optional(pieces[0].line.constant) : std::nullopt;
}

bool Formula::follows_offset() const {
  return std::ranges::all_of(pieces, [](const Piece& x) { return x.line.per_i == -x.line.per_j; });
}

std::optional<Formula> Formula::moved(
    const std::function<std::optional<int64_t>(int64_t)>& moved) const {
  Formula result = *this;
  for (int64_t& dim : result.dims) {
    const std::optional<int64_t> position = moved(dim);
    if (!position) return std::nullopt;
    dim = *position;
  }
  if (std::ranges::is_sorted(result.dims)) return result;
  std::ranges::reverse(result.dims);
  for (size_t k = 0; k < pieces.size(); ++k) {
    const size_t mirror = pieces.size() - 1 - k;
    const Line& line = pieces[mirror].line;
    result.pieces[k] = {k == 0 ? kStart : 1 - pieces[mirror + 1].from,
                        {line.per_j, line.per_i, line.constant}};
  }
  return result;
}

Formula Formula::sliced(int64_t dim, int64_t start) const {
  Formula result = *this;
  if (std::ranges::count(dims, dim) == 0) return result;
  const bool is_i = dims[0] == dim;
  for (auto& [from, line] : result.pieces) {
    line.constant +=
        static_cast<double>(is_i ? line.per_i : line.per_j) * static_cast<double>(start);
    if (from != kStart) from += is_i ? start : -start;
  }
  return result;
}

std::optional<Formula> Formula::tidied() && {
  const auto repeats = std::ranges::unique(pieces, {}, &Piece::line);
  pieces.erase(repeats.begin(), repeats.end());
  const auto is_wild = [](const Piece& x) {
    return !x.line.is_constant() &&
           (std::max(std::abs(x.line.per_i), std::abs(x.line.per_j)) > kSteepest ||
            std::abs(x.line.constant) > kLargestInteger);
  };
  if (pieces.size() > kMaxPieces || std::ranges::any_of(pieces, is_wild)) return std::nullopt;
  if (constant()) dims.clear();
  return std::move(*this);
}

}  // namespace jagged::tracing
