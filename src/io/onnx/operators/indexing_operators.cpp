#include <algorithm>
#include <numeric>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/embedding.h"
#include "jagged/factories.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/io/onnx/operator.h"

namespace jagged::onnx {
namespace {

Dims first_axes(int64_t count) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Exporters write the ends of int64 for "no bound".
SymInt moderate(const SymInt& x) {
  return x.is_symbolic() ? x : std::clamp(x.value(), -kMaxElements, kMaxElements);
}

Tensor sliced(const Tensor& x, int64_t axis, const SymInt& start, const SymInt& stop,
              const SymInt& step) {
  const Checks checks("Slice");
  if (!(step < 0)) {
    return slice(x, axis, known_equal(start, -kMaxElements) ? 0 : start,
                 known_equal(stop, kMaxElements) ? std::nullopt : std::optional(stop), step);
  }
  const SymInt size = x.size(axis);
  const auto placed = [&](const SymInt& bound, int64_t least) {
    return sym_min(sym_max(bound < 0 ? bound + size : bound, least), size - 1);
  };
  return index_select(x, axis,
                      arange(placed(start, 0), placed(stop, -1), step, DType::int64, x.device()));
}

Data slice_operator(const NodeCall& call) {
  Tensor x = call.tensor(0);
  const Shape starts = call.entries(1);
  const Shape stops = call.entries(2);
  const Dims axes =
      call.axes(call.has(3) ? call.integers(3) : first_axes(std::ssize(starts)), x.dim());
  const Shape steps = call.has(4) ? call.entries(4) : Shape(axes.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    x = sliced(x, axes[i], moderate(starts.at(i)), moderate(stops.at(i)), moderate(steps.at(i)));
  }
  return {x};
}

Data gather(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const int64_t axis = call.axis(call.integer("axis"), x.dim());
  const Datum& indices = call.datum(1);
  const Shape sizes = splice(x.sizes(), axis, axis + 1, indices.sizes());
  if (const auto known = indices.entries(); known && known->size() == 1) {
    return {view(select(x, axis, known->front()), sizes)};
  }
  const Tensor ids = from_start(call.tensor(1), x.size(axis));
  if (axis > 0) return {reshape(index_select(x, axis, reshape(ids, {ids.numel()})), sizes)};
  if (x.dim() == 2) return {embedding(ids, x)};
  const Tensor table = reshape(x, {x.size(0), product(std::span(x.sizes()).subspan(1))});
  return {view(embedding(ids, table), sizes)};
}

// x at these indices of its first dimensions, which broadcast together.
Tensor at_coordinates(const Tensor& x, const std::vector<Tensor>& coordinates) {
  const auto count = std::ssize(coordinates);
  Dims order = first_axes(x.dim());
  // With the lengths in front, flattening moves no element of a batch.
  std::stable_partition(order.begin(), order.begin() + count,
                        [&](int64_t dim) { return x.size(dim).is_symbolic(); });
  Tensor flat = zeros({}, DType::int64, x.device());
  Tensor is_valid = ones({}, DType::boolean, x.device());
  for (const int64_t dim : std::span(order).first(count)) {
    const Tensor own = from_start(to(coordinates[dim], DType::int64), x.size(dim));
    flat = flat * x.size(dim) + own;
    is_valid = is_valid & (own >= 0) & (own < x.size(dim));
  }
  const std::span sizes(x.sizes());
  const Tensor table =
      reshape(reordered(x, order), {product(sizes.first(count)), product(sizes.subspan(count))});
  return view(embedding(where(is_valid | (flat >= table.size(0)), flat, -1), table),
              splice(x.sizes(), 0, count, flat.sizes()));
}

Data gather_elements(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const Tensor indices = call.tensor(1);
  if (indices.dim() != x.dim()) call.refuse("the indices must have the data's rank");
  const int64_t axis = call.axis(call.integer("axis"), x.dim());
  std::vector<Tensor> coordinates;
  coordinates.reserve(x.dim());
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    coordinates.push_back(dim == axis ? indices
                                      : indices_along(indices.size(dim), dim, x.dim(), x.device()));
  }
  return {at_coordinates(x, coordinates)};
}

Data gather_nd(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const Tensor indices = call.tensor(1);
  const int64_t batch_dims = call.integer("batch_dims");
  const int64_t depth = indices.size(-1).value();
  if (batch_dims < 0 || batch_dims >= indices.dim() || depth < 1 || depth > x.dim() - batch_dims) {
    call.refuse("the indices do not fit the data's rank");
  }
  std::vector<Tensor> coordinates;
  coordinates.reserve(x.dim());
  for (int64_t dim = 0; dim < batch_dims; ++dim) {
    coordinates.push_back(indices_along(indices.size(dim), dim, indices.dim() - 1, x.device()));
  }
  for (int64_t i = 0; i < depth; ++i) coordinates.push_back(select(indices, -1, i));
  return {at_coordinates(x, coordinates)};
}

Tensor filled_around(const NodeCall& call, const Tensor& x, int64_t axis, const SymInt& before,
                     const SymInt& after) {
  const Tensor fill =
      call.has(2) ? to(view(call.tensor(2), {}), x.dtype()) : zeros({}, x.dtype(), x.device());
  const auto margin = [&](const SymInt& count) {
    return expand(fill, with_size(x.sizes(), axis, sym_max(count, 0)));
  };
  const SymInt first = sym_max(-before, 0);
  return slice(cat({margin(before), x, margin(after)}, axis), axis, first,
               first + before + x.size(axis) + after);
}

// A negative count cuts.
Tensor padded(const NodeCall& call, Tensor x, int64_t axis, const SymInt& before,
              const SymInt& after) {
  if (known_equal(before, 0) && known_equal(after, 0)) return x;
  const SymInt left = sym_max(before, 0);
  const SymInt right = sym_max(after, 0);
  call.will_make(with_size(x.sizes(), axis, left + x.size(axis) + right));
  const std::string mode = call.text("mode", "constant");
  if (mode == "constant") return filled_around(call, x, axis, before, after);
  x = slice(x, axis, left - before, x.size(axis) + after - right);
  const SymInt size = x.size(axis);
  const Tensor positions = arange(-left, size + right, 1, DType::int64, x.device());
  if (mode == "edge") return index_select(x, axis, clamp(positions, 0, size - 1));
  if (mode == "wrap") return index_select(x, axis, remainder(positions, size));
  if (mode != "reflect") call.refuse("the mode " + io::quote(mode) + " is unknown");
  const SymInt period = sym_max(2 * size - 2, 1);
  const Tensor phase = remainder(positions, period);
  return index_select(x, axis, minimum(phase, period - phase));
}

Data pad(const NodeCall& call) {
  Tensor x = call.tensor(0);
  const Shape pads = call.entries(1);
  const Dims axes = call.has(3) ? call.axes(call.integers(3), x.dim()) : first_axes(x.dim());
  if (pads.size() != 2 * axes.size()) call.refuse("it needs two counts for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    x = padded(call, x, axes[i], moderate(pads[i]), moderate(pads[i + axes.size()]));
  }
  return {x};
}

Data triangle(const NodeCall& call) {
  const Tensor x = call.tensor(0);
  const Tensor offset =
      indices_along(x.size(-1), 1, 2, x.device()) - indices_along(x.size(-2), 0, 2, x.device());
  const Tensor diagonal = call.has(1) ? call.tensor(1) : zeros({}, DType::int64, x.device());
  const Tensor is_kept = call.integer("upper", 1) != 0 ? offset >= diagonal : offset <= diagonal;
  return {to(where(is_kept, computable(x), false), x.dtype())};
}

constexpr Operator kIndexingOperators[] = {
    {"Slice", slice_operator, "", Operator::Moves::first},
    {"Gather", gather, "axis", Operator::Moves::first},
    {"GatherElements", gather_elements, "axis", Operator::Moves::first},
    {"GatherND", gather_nd, "batch_dims", Operator::Moves::first},
    {"Pad", pad, "mode"},
    {"Trilu", triangle, "upper"},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

}  // namespace jagged::onnx
