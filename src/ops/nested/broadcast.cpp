// Elementwise functions: each operand is brought to the innermost batch of the deepest one.

#include <algorithm>
#include <list>

#include "jagged/elementwise.h"
#include "jagged/views.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/array.h"
#include "src/ops/nested/levels.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

class Lowering {
 public:
  Lowering(std::string_view operation, const NestedTensor& deepest)
      : operation_(operation), deepest_(deepest), groups_(groups_of(deepest)) {}

  // Shared by all tokens, or with a row for each entry of the batch.
  Array operator()(const Tensor& x) const {
    const int64_t missing = deepest_.dim() - x.dim();
    if (missing < 0) refuse(x, "the batch's dimension must stay first");
    const int64_t leading = deepest_.depth() + 1 - missing;
    if (leading <= 0) return x;
    check_ones(x, missing == 0 ? 1 : 0, leading);
    if (missing > 0) return view(x, splice(x.sizes(), 0, leading, {}));
    if (!broadcasts_to(x.size(0), deepest_.size(0))) refuse(x, "their first sizes differ");
    const Tensor rows = view(x, splice(x.sizes(), 1, leading, {1}));
    return repeated_down(expand(rows, with_size(rows.sizes(), 0, deepest_.size(0))), groups_);
  }

  // With the outer levels, or else the last one alone, as [B, 1, j, D] against [B, j0, j, D].
  Array operator()(const JaggedTensor& x) const {
    if (x.ragged_dim() == 1) return (*this)(NestedTensor(x));
    if (x.dim() != deepest_.dim() || x.ragged_dim() != deepest_.depth()) refuse(x, kUnsqueeze);
    if (x.size(0) != deepest_.size(0)) refuse(x, "their first sizes differ");
    check_ones(x, 1, x.ragged_dim());
    JaggedTensor sequences = x;
    while (sequences.ragged_dim() > 1) sequences = squeeze(sequences, 1);
    sequences = repeated_down(sequences, groups_);
    check_same_levels(operation_, deepest_, nest(groups_, sequences), deepest_.depth());
    return sequences;
  }

  Array operator()(const NestedTensor& x) const {
    if (x.dim() != deepest_.dim()) refuse(x, kUnsqueeze);
    if (&x != &deepest_) check_same_levels(operation_, deepest_, x, x.depth());
    if (x.depth() == deepest_.depth()) return x.innermost();
    check_ones(x, x.depth() + 1, deepest_.depth() + 1);
    const Tensor rows = exact_values(x.innermost());
    return repeated_down(view(rows, splice(rows.sizes(), 1, deepest_.depth() - x.depth() + 1, {1})),
                         std::span(groups_).subspan(x.depth()));
  }

 private:
  static constexpr std::string_view kUnsqueeze = "line up their dimensions with unsqueeze";

  template <class AnyTensor>
  [[noreturn]] void refuse(const AnyTensor& x, std::string_view advice) const {
    fail(operation_, "{} and {} do not broadcast together; {}", deepest_, x, advice);
  }

  template <class AnyTensor>
  void check_ones(const AnyTensor& x, int64_t begin, int64_t end) const {
    for (int64_t dim = begin; dim < end; ++dim) {
      if (x.size(dim) != 1) refuse(x, "a dense size must be 1 at a ragged dimension");
    }
  }

  std::string_view operation_;
  const NestedTensor& deepest_;
  Groups groups_;
};

const NestedTensor& deepest_of(std::span<const detail::NestedArgument> arguments) {
  const auto depth = [](const detail::NestedArgument& argument) {
    const auto* x = std::get_if<const NestedTensor*>(&argument);
    return x != nullptr ? (*x)->depth() : 0;
  };
  return *std::get<const NestedTensor*>(*std::ranges::max_element(arguments, {}, depth));
}

}  // namespace

NestedTensor detail::nested_elementwise(Elementwise function,
                                        std::initializer_list<NestedArgument> arguments) {
  const std::string_view name = elementwise_ops()[static_cast<size_t>(function)].name;
  const Checks checks(name);
  const NestedTensor& deepest = deepest_of(arguments);
  const Lowering lower(name, deepest);
  // An Argument points to its tensor, which therefore must not move.
  std::list<Array> tensors;
  const auto lowered = [&]<class T>(const T& x) -> Argument {
    if constexpr (std::is_pointer_v<T>) {
      return tensors.emplace_back(lower(*x)).argument();
    } else {
      return x;
    }
  };
  std::vector<Argument> operands;
  for (const NestedArgument& argument : arguments) {
    const auto* other = std::get_if<Argument>(&argument);
    operands.push_back(other != nullptr ? std::visit(lowered, *other)
                                        : lowered(std::get<const NestedTensor*>(argument)));
  }
  return deepest.with_innermost(apply_elementwise(function, operands).jagged());
}

}  // namespace jagged
