// Selecting and joining. On an outer level, the same is done to the numbers of its entries.

#include <functional>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/nested.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/nested/levels.h"

namespace jagged {
namespace {

Tensor starts_of(const Ragged& group) { return slice(group.offsets(), 0, 0, group.batch_size()); }

// A view of x in which group i is lengths[i] entries from starts[i].
NestedTensor regrouped(const NestedTensor& x, const Tensor& starts, const Tensor& lengths) {
  const Tensor end = slice(x.ragged().offsets(), 0, x.size(0));
  return {x.inner(), Ragged::from_offsets(cat({starts, end}), lengths)};
}

NestedTensor slice_entries(const NestedTensor& x, const SymInt& start,
                           const std::optional<SymInt>& stop, const SymInt& step) {
  const NestedTensor part = regrouped(x, slice(starts_of(x.ragged()), 0, start, stop, step),
                                      slice(x.ragged().lengths(), 0, start, stop, step));
  // Over just the tokens that it spans, so that adjacent entries have no holes.
  return nest(groups_of(part), slice(part.innermost(), 0, 0));
}

NestedTensor slice_each_group(const NestedTensor& x, const SymInt& start,
                              const std::optional<SymInt>& stop) {
  const Tensor lengths = x.ragged().lengths();
  const auto clamped = [&](const SymInt& bound) {
    return bound < 0 ? maximum(lengths + bound, 0) : minimum(lengths, bound);
  };
  const Tensor first = clamped(start);
  return regrouped(x, starts_of(x.ragged()) + first,
                   maximum((stop ? clamped(*stop) : lengths) - first, 0));
}

// `indices` is on the host.
NestedTensor select_entries(const NestedTensor& x, const Tensor& indices) {
  if (x.depth() == 1) return NestedTensor(index_select(x.jagged(), 0, indices));
  const Ragged picked = Ragged::from_lengths(index_select(x.ragged().lengths(), 0, indices));
  const JaggedTensor entries = position_ids(
      picked, {.starts = index_select(starts_of(x.ragged()), 0, indices), .device = Device::cpu()});
  return nest({picked}, select_entries(x.inner(), entries.values()));
}

// Dimension 0, or else each group's entries.
NestedTensor reversed_entries(const NestedTensor& x, bool of_groups) {
  if (!of_groups) return select_entries(x, flip(arange(x.size(0), DType::int64, Device::cpu()), 0));
  const JaggedTensor entries = flip(numbered_entries(x.ragged()), 1);
  return nest({x.ragged()}, select_entries(x.inner(), entries.values()));
}

template <class Function>
auto of_each(const std::vector<NestedTensor>& parts, const Function& function) {
  std::vector<std::decay_t<std::invoke_result_t<Function, const NestedTensor&>>> results;
  results.reserve(parts.size());
  for (const NestedTensor& part : parts) results.push_back(std::invoke(function, part));
  return results;
}

NestedTensor chain_entries(const std::vector<NestedTensor>& parts) {
  Groups groups;
  for (int64_t level = 0; level < parts[0].depth() - 1; ++level) {
    const auto lengths = [&](const NestedTensor& part) { return part.ragged(level).lengths(); };
    groups.push_back(Ragged::from_lengths(cat(of_each(parts, lengths))));
  }
  return nest(std::move(groups), cat(of_each(parts, &NestedTensor::innermost)));
}

NestedTensor join_each_group(const std::vector<NestedTensor>& parts) {
  SymInt next = 0;
  const auto numbered = [&](const NestedTensor& part) {
    return numbered_entries(part.ragged(), std::exchange(next, next + part.ragged().num_tokens()));
  };
  const JaggedTensor entries = cat(of_each(parts, numbered), 1);
  const NestedTensor inner = chain_entries(of_each(parts, &NestedTensor::inner));
  return nest({entries.ragged()}, select_entries(inner, entries.values()));
}

// Throws unless the parts agree in all but dimension `dim` and the lengths of their levels.
void check_nested_parts(std::string_view operation, const std::vector<NestedTensor>& parts,
                        int64_t dim) {
  const Checks checks(operation);
  const NestedTensor& first = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) {
    bool fits = parts[i].depth() == first.depth() && parts[i].dim() == first.dim();
    for (int64_t own = first.depth() + 1; fits && own < first.dim(); ++own) {
      if (own != dim && parts[i].size(own) != first.size(own)) fits = false;
    }
    if (!fits) {
      fail(operation, "part {} is {} but part 0 is {}; their depths and features must agree", i,
           parts[i], first);
    }
  }
}

}  // namespace

NestedTensor NestedTensor::operator[](const SymInt& index) const {
  const Checks checks("select");
  if (depth() == 1) fail("select", "one sequence of {} is a dense tensor; use jagged()[i]", *this);
  if (index < -size(0) || index >= size(0)) {
    fail("select", "index {} is out of range for dimension 0 of {}", index, *this);
  }
  const SymInt first = index < 0 ? index + size(0) : index;
  return slice_entries(*this, first, first + 1, 1).inner();
}

NestedTensor slice(const NestedTensor& x, Dim dim, const SymInt& start,
                   const std::optional<SymInt>& stop, const SymInt& step) {
  dim = wrap_dim("slice", x, dim);
  if (dim >= x.depth() || x.depth() == 1) {
    return nest(groups_of(x), slice(x.innermost(), dim - x.depth() + 1, start, stop, step));
  }
  if (dim == 0) return slice_entries(x, start, stop, step);
  if (step != 1) fail("slice", "a ragged dimension of {} takes step = 1, not {}", x, step);
  return nest(groups_of(x, dim - 1), slice_each_group(below(x, dim - 1), start, stop));
}

NestedTensor select(const NestedTensor& x, Dim dim, const SymInt& index) {
  dim = wrap_dim("select", x, dim);
  if (dim == 0) return x[index];
  if (dim > x.depth()) return x.with_innermost(select(x.innermost(), dim - x.depth() + 1, index));
  if (dim == x.depth())
    return in_place_of_last_level("select", x, select(x.innermost(), kRaggedDim, index));
  const NestedTensor lower = below(x, dim - 1);
  const Tensor entries = select(numbered_entries(lower.ragged()), kRaggedDim, index);
  return nest(groups_of(x, dim - 1), select_entries(lower.inner(), entries));
}

NestedTensor index_select(const NestedTensor& x, Dim dim, const Indices& indices) {
  constexpr std::string_view kName = "index_select";
  if (wrap_dim(kName, x, dim) == 0) return select_entries(x, to(indices.tensor(), Device::cpu()));
  return x.with_innermost(index_select(x.innermost(), innermost_dim(kName, x, dim), indices));
}

NestedTensor cat(const std::vector<NestedTensor>& parts, Dim dim) {
  constexpr std::string_view kName = "cat";
  if (parts.empty()) fail(kName, "an empty list has no dtype or shape");
  const NestedTensor& first = parts[0];
  dim = wrap_dim(kName, first, dim);
  check_nested_parts(kName, parts, dim);
  if (dim == 0) return chain_entries(parts);
  for (const NestedTensor& part : parts) {
    check_same_levels(kName, first, part, std::min(dim - 1, first.depth()));
  }
  if (dim >= first.depth()) {
    return first.with_innermost(
        cat(of_each(parts, &NestedTensor::innermost), dim - first.depth() + 1));
  }
  const auto lower = [&](const NestedTensor& part) { return below(part, dim - 1); };
  return nest(groups_of(first, dim - 1), join_each_group(of_each(parts, lower)));
}

NestedTensor stack(const std::vector<NestedTensor>& parts, Dim dim) {
  if (parts.empty()) fail("stack", "an empty list has no dtype or shape");
  innermost_dim("stack", parts[0], dim, 1);
  return cat(of_each(parts, [&](const NestedTensor& part) { return unsqueeze(part, dim); }), dim);
}

NestedTensor flip(const NestedTensor& x, const DimList& dims) {
  NestedTensor y = dims.dims.empty() ? clone(x) : x;
  for (const int64_t dim : wrap_dims("flip", x, dims.dims)) {
    if (dim >= y.depth()) {
      y = y.with_innermost(flip(y.innermost(), dim - y.depth() + 1));
    } else if (dim == 0) {
      y = reversed_entries(y, false);
    } else {
      y = nest(groups_of(y, dim - 1), reversed_entries(below(y, dim - 1), true));
    }
  }
  return y;
}

NestedTensor nested_tensor(const std::vector<NestedTensor>& entries) {
  constexpr std::string_view kName = "nested_tensor";
  if (entries.empty()) fail(kName, "an empty list has no dtype or shape");
  check_nested_parts(kName, entries, 0);
  const Shape lengths = of_each(entries, [](const NestedTensor& entry) { return entry.size(0); });
  return nest({Ragged::from_lengths(lengths)}, chain_entries(entries));
}

NestedTensor nested_tensor(const std::vector<JaggedTensor>& entries) {
  return nested_tensor(std::vector<NestedTensor>(entries.begin(), entries.end()));
}

}  // namespace jagged
