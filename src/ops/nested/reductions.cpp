// Operations along one dimension. Along an outer level, the tokens that line up are first gathered
// into sequences, so that the kernels stay single-level.

#include <algorithm>
#include <numeric>

#include "jagged/batching.h"
#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/nested.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/shape.h"
#include "src/ops/nested/levels.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

// Each sequence of `members` numbers those of `lists` that merge into one list of `merged`.
enum : uint8_t { kMembers, kMemberLists, kMergedLists };
// How many entries of `lists` merge into each entry of `merged`; their numbers, column by column;
// and the inverse of that order.
enum : uint8_t { kColumnLengths, kColumnOrder, kColumnRanks };

Types line_up_type(const Call& call) {
  if (common_device(call.name, call.inputs) != Device::cpu())
    fail(call.name, "its lists must be on the host");
  const TensorType each_entry{DType::int64, {call.ragged(kMemberLists).num_tokens()}};
  return {TensorType{DType::int64, {call.ragged(kMergedLists).num_tokens()}}, each_entry,
          each_entry};
}

// A counting sort, on the host, where the outer levels are.
void launch_line_up(const Call& call, const Values& results, Context::Impl& /*context*/) {
  const auto list = [&](size_t result) {
    const auto& x = std::get<Tensor>(results[result]);
    return std::span(x.mutable_data<int64_t>(), x.numel().value());
  };
  const auto* members = call.jagged(kMembers).values().data<int64_t>();
  const std::vector<int64_t>& firsts = host_offsets(call.jagged(kMembers).ragged());
  const std::vector<int64_t>& entries = host_offsets(call.ragged(kMemberLists));
  const std::vector<int64_t>& columns = host_offsets(call.ragged(kMergedLists));
  const auto for_each_entry = [&](const auto& visit) {
    for (size_t merged = 0; merged + 1 < firsts.size(); ++merged) {
      for (int64_t i = firsts[merged]; i < firsts[merged + 1]; ++i) {
        int64_t column = columns[merged];
        for (int64_t entry = entries[members[i]]; entry < entries[members[i] + 1]; ++entry) {
          visit(entry, column++);
        }
      }
    }
  };

  const std::span lengths = list(kColumnLengths);
  std::ranges::fill(lengths, 0);
  for_each_entry([&](int64_t /*entry*/, int64_t column) { ++lengths[column]; });
  std::vector<int64_t> next(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), next.begin(), int64_t{0});
  const std::span order = list(kColumnOrder);
  const std::span ranks = list(kColumnRanks);
  for_each_entry([&](int64_t entry, int64_t column) {
    ranks[entry] = next[column]++;
    order[ranks[entry]] = entry;
  });
}

// The tokens of x that differ only in their index along an outer level, as sequences.
class Columns {
 public:
  Columns(const NestedTensor& x, int64_t dim)
      : x_(x),
        dim_(dim),
        levels_(groups_of(x, dim - 1)),
        members_(numbered_entries(x.ragged(dim - 1))) {
    for (int64_t level = dim; level < x.depth(); ++level) line_up(as_group(x.ragged(level)));
  }

  JaggedTensor tokens() const { return in_columns(exact_values(x_.innermost())); }

  // From a row for each column: x's shape, without the level.
  NestedTensor nest_rows(const Tensor& rows) const {
    return nest({levels_.begin(), levels_.end() - 1}, JaggedTensor(rows, levels_.back()));
  }

  // From a result like tokens(): x's shape.
  NestedTensor put_back(const JaggedTensor& y) const {
    return x_.with_innermost(
        {index_select(y.values(), 0, ranks_), as_group(x_.innermost().ragged())});
  }

  // Indices into the columns as indices along the level, which count the shorter lists too.
  Tensor along_level(const Tensor& indices) const {
    Groups lower;
    for (int64_t level = dim_; level < x_.depth(); ++level)
      lower.push_back(as_group(x_.ragged(level)));
    const JaggedTensor own = position_ids(x_.ragged(dim_ - 1), {.device = x_.device()});
    const Tensor positions = in_columns(repeated_down(own.values(), lower)).values();
    const Tensor starts = to(slice(members_.offsets(), 0, 0, members_.size(0)), x_.device());
    const Tensor chosen =
        indices + view(starts, with_size(Shape(indices.dim(), 1), 0, starts.size(0)));
    return view(index_select(positions, 0, flatten(chosen)), indices.sizes());
  }

 private:
  void line_up(const Ragged& lists) {
    const Tensor longest = max(in_columns(lists.lengths()), kRaggedDim);
    levels_.push_back(Ragged::from_lengths(maximum(longest, 0)));
    const Value inputs[] = {members_, lists, levels_.back()};
    const Values sorted = jagged::apply(kLineUp, inputs);
    members_ = {std::get<Tensor>(sorted[kColumnOrder]),
                Ragged::from_lengths(std::get<Tensor>(sorted[kColumnLengths]))};
    ranks_ = std::get<Tensor>(sorted[kColumnRanks]);
  }

  JaggedTensor in_columns(const Tensor& rows) const {
    return {index_select(rows, 0, members_.values()), members_.ragged()};
  }

  const NestedTensor& x_;
  int64_t dim_;
  // Of the result of a reduction.
  std::vector<Ragged> levels_;
  JaggedTensor members_;
  Tensor ranks_;
};

int64_t inner_or_outer_dim(std::string_view operation, const NestedTensor& x, int64_t dim) {
  const int64_t wrapped = wrap_dim(operation, x, dim);
  if (wrapped == 0) {
    fail(operation, "dimension {} of {} is the batch's; use a ragged one or a feature dimension",
         dim, x);
  }
  return wrapped;
}

// `function` takes a batch and one of its dimensions, and keeps the shape.
template <class Function>
NestedTensor map_along(std::string_view operation, const NestedTensor& x, int64_t dim,
                       const Function& function) {
  dim = inner_or_outer_dim(operation, x, dim);
  if (dim >= x.depth()) return x.with_innermost(function(x.innermost(), dim - x.depth() + 1));
  const Columns columns(x, dim);
  return columns.put_back(function(columns.tokens(), 1));
}

enum class Gives : uint8_t { values, indices };

// `function` stands for all the overloads of one reduction.
template <class Options, class Function>
NestedTensor reduce_levels(std::string_view operation, const NestedTensor& x, const DimList& given,
                           const Options& options, Gives gives, const Function& function) {
  Dims features;
  std::optional<int64_t> level;
  for (const int64_t dim : wrap_dims(operation, x, given.dims)) {
    if (inner_or_outer_dim(operation, x, dim) > x.depth()) {
      features.push_back(dim - x.depth() + 1);
    } else if (std::exchange(level, dim)) {
      fail(operation, "it takes one level of {} at a time; for all, reduce innermost()", x);
    }
  }
  if (!level) return x.with_innermost(function(x.innermost(), DimList(features), options));
  SequenceDims dims(kRaggedDim);
  dims.others = features;
  if (level == x.depth()) {
    return in_place_of_last_level(operation, x, function(x.innermost(), dims, options));
  }
  if (options.keepdim) {
    fail(operation, "dimension {} of {} is an outer level, which keepdim cannot keep", *level, x);
  }
  const Columns columns(x, *level);
  const Tensor rows = function(columns.tokens(), dims, options);
  return columns.nest_rows(gives == Gives::indices ? columns.along_level(rows) : rows);
}

// For a reduction that takes only one.
Dim only_dim(const DimList& list) { return list.dims.front(); }
RaggedDim only_dim(const SequenceDims& /*list*/) { return kRaggedDim; }

}  // namespace

constexpr Op kLineUp = {
    .name = "line_up",
    .inputs = {in::batch("members"), in::ragged("lists"), in::ragged("merged")},
    .effects = Effects::none,
    .shape_rule = line_up_type,
    .launch = launch_line_up,
};

JaggedTensor tokens_by_position(const JaggedTensor& x) {
  const NestedTensor one_group = nest({Ragged::from_lengths({x.size(0)})}, x);
  return Columns(one_group, 1).tokens();
}

#define JAGGED_DEFINE_NESTED_REDUCTION(name, Options)                                     \
  Tensor name(const NestedTensor& x) { return name(x.innermost()); }                      \
  NestedTensor name(const NestedTensor& x, const DimList& dims, const Options& options) { \
    return reduce_levels(#name, x, dims, options, Gives::values,                          \
                         [](const auto&... arguments) { return name(arguments...); });    \
  }

JAGGED_DEFINE_NESTED_REDUCTION(sum, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(mean, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(max, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(min, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(prod, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(any, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(all, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(logsumexp, ReduceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(var, VarianceOptions)
JAGGED_DEFINE_NESTED_REDUCTION(std, VarianceOptions)

#define JAGGED_DEFINE_NESTED_INDEX_REDUCTION(name)                                               \
  Tensor name(const NestedTensor& x) { return name(x.innermost()); }                             \
  NestedTensor name(const NestedTensor& x, Dim dim, const ReduceOptions& options) {              \
    return reduce_levels(#name, x, dim, options, Gives::indices,                                 \
                         [](const JaggedTensor& y, const auto& dims, const ReduceOptions& own) { \
                           return name(y, only_dim(dims), own);                                  \
                         });                                                                     \
  }

JAGGED_DEFINE_NESTED_INDEX_REDUCTION(argmax)
JAGGED_DEFINE_NESTED_INDEX_REDUCTION(argmin)

NestedTensor cumsum(const NestedTensor& x, Dim dim) {
  return map_along("cumsum", x, dim, [](const JaggedTensor& y, Dim d) { return cumsum(y, d); });
}

NestedTensor softmax(const NestedTensor& x, Dim dim) {
  return map_along("softmax", x, dim, [](const JaggedTensor& y, Dim d) { return softmax(y, d); });
}

NestedTensor log_softmax(const NestedTensor& x, Dim dim) {
  return map_along("log_softmax", x, dim,
                   [](const JaggedTensor& y, Dim d) { return log_softmax(y, d); });
}

NestedTensor normalize(const NestedTensor& x, const NormalizeOptions& options) {
  return map_along("normalize", x, options.dim, [&](const JaggedTensor& y, Dim d) {
    return normalize(y, {d, options.eps});
  });
}

}  // namespace jagged
