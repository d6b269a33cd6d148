#include "src/ops/vmap/batched.h"

#include <algorithm>
#include <numeric>

#include "jagged/copy.h"
#include "jagged/embedding.h"
#include "jagged/factories.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/ops/nested/levels.h"

namespace jagged {
namespace {

bool are_known_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, known_equal);
}

Shape without_ones(Shape sizes) {
  std::erase_if(sizes, is_known_one);
  return sizes;
}

Shape sizes_from(const Shape& sizes, int64_t first) { return splice(sizes, 0, first, {}); }

// [N, ...] as [N, F].
Tensor as_table(const Tensor& rows) {
  return rows.dim() == 2 ? rows
                         : reshape(rows, {rows.size(0), product(sizes_from(rows.sizes(), 1))});
}

// Row i for each token of sequence i.
JaggedTensor repeated_over(const Tensor& rows, const JaggedTensor& like) {
  return embedding(sequence_ids(like), as_table(rows));
}

// x with the varying dimensions of `target`, which has its rank.
Batched with_varying_dims(const Batched& x, const Shape& target, const Dims& wanted) {
  const Dims own = x.varying_dims();
  if (own == wanted) return x;
  Sequences& sequences = *x.sequences;
  const SymInt& rows = target[wanted.front()];
  const JaggedTensor row_positions = sequences.positions(rows, x.device());
  if (own.empty()) {
    const Batched tokens = {&sequences, repeated_over(x.unshared().carrier.dense(), row_positions),
                            with_size(x.sizes, wanted.front(), rows)};
    return with_varying_dims(tokens, target, wanted);
  }
  const SymInt& columns = target[wanted.back()];
  const JaggedTensor pairs = sequences.column_positions(rows, columns, x.device());
  const Shape sizes = with_size(with_size(x.sizes, wanted.front(), rows), wanted.back(), columns);
  const Tensor values = exact_values(x.carrier.jagged());
  if (own.front() == wanted.front()) return x.with(repeated_over(values, pairs), sizes);
  const Tensor starts =
      exact_values(repeated_over(packed_starts(x.carrier.jagged()), row_positions));
  return x.with(embedding(pairs + starts, as_table(values)), sizes);
}

// x's sizes, where `target` has features.
Shape features_against(const Batched& x, const Shape& target) {
  const Shape own = with_rank(x.sizes, target.size());
  Shape features;
  for (size_t dim = 0; dim < target.size(); ++dim) {
    if (!x.sequences->varies(target[dim]) && !is_known_one(target[dim]))
      features.push_back(own[dim]);
  }
  return features;
}

// Then the carrier's elements are in the function's order.
bool has_varying_dims_first(const Sequences& sequences, const Shape& sizes) {
  return std::ranges::is_partitioned(without_ones(sizes),
                                     [&](const SymInt& size) { return sequences.varies(size); });
}

// Row `ids` of each sequence's own `table`, [rows, features...]. A negative one is an error.
Batched taken(const Batched& table, const Batched& ids) {
  const Shape features = sizes_from(table.sizes, 1);
  const SymInt width = product(features);
  const auto take = [&](const Batched& from_all, const Tensor& all) {
    return from_all.with(from_all.carrier.visit([&](const auto& x) { return embedding(x, all); }),
                         splice(features, 0, 0, from_all.sizes));
  };
  if (table.is_shared) return take(ids, table.with_features({table.sizes[0], width}).dense());
  Sequences& sequences = *table.sequences;
  const JaggedTensor* batch = table.carrier.batch();
  const Tensor starts =
      batch != nullptr ? packed_starts(*batch)
                       : arange(sequences.count(), DType::int64, table.device()) * table.sizes[0];
  const Tensor rows = batch != nullptr ? contiguous(table.with_features({width}).jagged()).values()
                                       : reshape(table.carrier.dense(),
                                                 {sequences.count() * table.sizes[0], width});
  const auto shifted = [](const Array& id, const Array& start) {
    return where(id < 0, id, id + start);
  };
  return take(map_elements(shifted, ids, Batched{&sequences, starts, {}}), rows);
}

// Row-major indices into [rows, columns].
Batched flat_indices(const Batched& row, const SymInt& columns, const Batched& column) {
  return map_elements([](const Array& i, const Array& n, const Array& j) { return i * n + j; }, row,
                      Batched::number(*row.sequences, columns, row.device()), column);
}

// The carrier of x with its two varying dimensions swapped.
Array transposed_pairs(const Batched& x) {
  Sequences& sequences = *x.sequences;
  const SymInt& rows = x.sizes[x.varying_dims().front()];
  const SymInt& columns = x.sizes[x.varying_dims().back()];
  const SymInt width = product(sequences.features(x.sizes));
  const Batched column = Batched::iota(sequences, columns, x.device());
  const Batched ids = flat_indices(Batched::iota(sequences, rows, x.device()), columns,
                                   column.with(column.carrier, {columns, 1}));
  const Batched pairs = x.with(x.carrier, {rows, columns, width});
  return taken(pairs.reshaped({rows * columns, width}).value(), ids).carrier;
}

}  // namespace

Batched Batched::shared(Sequences& sequences, const Tensor& x) {
  Shape sizes = x.sizes();
  for (SymInt& size : sizes) size = sequences.simplest(size);
  return {&sequences, x, std::move(sizes), true};
}

Batched Batched::number(Sequences& sequences, const SymInt& size, Device device) {
  if (sequences.varies(size)) return {&sequences, sequences.evaluate(size, device), {}};
  return shared(sequences, zeros({}, DType::int64, device) + size);
}

Batched Batched::iota(Sequences& sequences, const SymInt& count, Device device) {
  if (sequences.varies(count)) return {&sequences, sequences.positions(count, device), {count}};
  return shared(sequences, arange(count, DType::int64, device));
}

Array Batched::with_features(const Shape& features) const {
  const Shape all = carrier.sizes();
  const Shape own = sizes_from(all, leading());
  if (are_known_equal(own, features)) return carrier;
  const Shape target = splice(all, leading(), std::ssize(all), features);
  const bool is_view = are_known_equal(without_ones(own), without_ones(features));
  return carrier.visit(
      [&](const auto& x) { return is_view ? view(x, target) : reshape(x, target); });
}

std::pair<Array, int64_t> Batched::exposing(int64_t dim) const {
  const Array exposed = with_features(sequences->features(sizes, dim));
  if (sequences->varies(sizes[dim])) return {exposed, 1};
  const Shape before(sizes.begin(), sizes.begin() + dim);
  return {exposed, leading() + std::ssize(sequences->features(before))};
}

Array Batched::lined_up(const Shape& result) const {
  Shape features = features_against(*this, result);
  if (is_shared) {
    features.erase(features.begin(), std::ranges::find_if_not(features, is_known_one));
    // Having a dimension counts when dtypes promote.
    return with_features(features.empty() && !sizes.empty() ? Shape{1} : features);
  }
  const Batched x = with(carrier, with_rank(sizes, result.size()));
  const Dims own = x.varying_dims();
  const Dims wanted = sequences->varying_dims(result);
  if (own == wanted) return with_features(features);
  if (!std::ranges::includes(wanted, own)) {
    fail("vmap", "the shape {} varies with the length, but must match {}", sizes, result);
  }
  if (wanted.size() == 1) return with_features(splice(features, 0, 0, {1}));
  if (own == Dims{wanted.back()})
    return with_varying_dims(x, result, wanted).with_features(features);
  const Batched rows = with_varying_dims(x, result, {wanted.front()});
  return exact_values(rows.with_features(splice(features, 0, 0, {1})).jagged());
}

Batched Batched::unshared() const {
  if (!is_shared) return *this;
  const Tensor all = with_features(sequences->features(sizes)).dense();
  return {sequences, expand(all, splice(all.sizes(), 0, 0, {sequences->count()})), sizes};
}

Batched Batched::broadcast_to(const Shape& target) const {
  const Batched x = with_varying_dims(with(carrier, with_rank(sizes, target.size())), target,
                                      sequences->varying_dims(target));
  const Shape own = features_against(x, target);
  const Shape wanted = sequences->features(target);
  if (are_known_equal(own, wanted)) return x.with(x.carrier, target);
  const auto widen = [&](const auto& narrow) {
    return expand(narrow, splice(narrow.sizes(), x.leading(), narrow.dim(), wanted));
  };
  return x.with(x.with_features(own).visit(widen), target);
}

Batched Batched::permuted(const Dims& order) const {
  Shape result;
  Dims varying;
  Dims features;
  for (const int64_t dim : order) {
    result.push_back(sizes[dim]);
    if (sequences->varies(sizes[dim])) {
      varying.push_back(dim);
    } else if (!is_known_one(sizes[dim])) {
      features.push_back(dim);
    }
  }
  const Batched x = std::ranges::is_sorted(varying) ? *this : with(transposed_pairs(*this), sizes);
  if (std::ranges::is_sorted(features)) return with(x.carrier, result);
  Dims dims(leading());
  std::iota(dims.begin(), dims.end(), 0);
  for (const int64_t dim : features) {
    dims.push_back(leading() + std::ranges::count_if(features, [&](auto at) { return at < dim; }));
  }
  const Array exposed = x.with_features(sequences->features(sizes));
  return with(exposed.visit([&](const auto& own) { return permute(own, dims); }), result);
}

Batched Batched::moved(int64_t from, int64_t to) const {
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permuted(order);
}

std::optional<Batched> Batched::reshaped(const Shape& target) const {
  const Dims wanted = sequences->varying_dims(target);
  if (std::ranges::equal(varying_dims(), wanted, [&](int64_t dim, int64_t at) {
        return survives_reshape(sizes, dim, target, at);
      })) {
    return with(carrier, target);
  }
  if (!has_varying_dims_first(*sequences, sizes) || !has_varying_dims_first(*sequences, target)) {
    return std::nullopt;
  }
  const Tensor all =
      carrier.batch() != nullptr ? exact_values(carrier.jagged()) : unshared().carrier.dense();
  const auto rows = [&](const SymInt& count) {
    return reshape(all, splice(sequences->features(target), 0, 0, {count}));
  };
  if (wanted.empty()) return Batched{sequences, rows(sequences->count()), target};
  const JaggedTensor like =
      wanted.size() == 1
          ? sequences->positions(target[wanted[0]], device())
          : sequences->column_positions(target[wanted[0]], target[wanted[1]], device());
  return Batched{sequences, JaggedTensor(rows(like.ragged().num_tokens()), like.ragged()), target};
}

std::optional<Batched> Batched::gathered(int64_t dim, const Batched& ids) const {
  Dims others = varying_dims();
  std::erase(others, dim);
  if (others.size() > 1 || others.size() + ids.varying_dims().size() > kMaxVaryingDims) {
    return std::nullopt;
  }
  const SymInt& size = sizes[dim];
  const auto rank = std::ssize(ids.sizes);
  // An id past its sequence's rows must not reach the next one's.
  const auto checked = [&](const Batched& flat) {
    const auto check = [](const Array& id, const Array& limit, const Array& row) {
      return where((0 <= id) & (id < limit), row, -1);
    };
    return map_elements(check, ids, number(*sequences, size, device()), flat);
  };
  const Batched table = moved(dim, 0);
  std::optional<Batched> result;
  if (others.empty()) {
    result = taken(table, is_shared ? ids : checked(ids));
  } else {
    const int64_t other = others[0] + (others[0] < dim ? 1 : 0);
    const SymInt count = table.sizes[other];
    const Batched both =
        others[0] < dim ? moved(others[0], 0).moved(dim, 1) : table.moved(other, 0);
    const Batched row = iota(*sequences, count, device());
    const Batched flat =
        flat_indices(row.with(row.carrier, with_size(Shape(rank + 1, 1), 0, count)), size, ids);
    result = taken(both.reshaped(splice(both.sizes, 0, 2, {count * size})).value(), checked(flat))
                 .moved(0, rank + other - 1);
  }
  // The ids' dimensions are now first.
  Dims order(result->sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + rank, order.begin() + rank + dim);
  return result->permuted(order);
}

Shape common_sizes(const std::vector<const Batched*>& operands) {
  Shape common;
  for (const Batched* x : operands) {
    common = with_rank(common, std::max(common.size(), x->sizes.size()));
    const Shape own = with_rank(x->sizes, common.size());
    for (size_t dim = 0; dim < own.size(); ++dim) {
      if (is_known_one(common[dim])) common[dim] = own[dim];
    }
  }
  return common;
}

bool survives_reshape(const Shape& from, int64_t dim, const Shape& to, int64_t at) {
  return known_equal(from[dim], to[at]) &&
         provably_equal(product(std::span(from).first(dim)), product(std::span(to).first(at)));
}

}  // namespace jagged
