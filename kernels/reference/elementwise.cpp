#include "kernels/interface/elementwise/elementwise.h"

#include "kernels/interface/dtypes/element.h"
#include "kernels/interface/elementwise/scalar_functions.h"

namespace jagged::kernels::reference {
namespace {

using Offsets = std::array<int64_t, kMaxInputs + 1>;
constexpr int kResult = ElementwiseArgs::kResult;

// Inputs are converted to Input, and the function is computed in T.
template <class Input, class T>
void compute_as(const ElementwiseArgs& args, const Offsets& at) {
  std::array<T, kMaxInputs> inputs = {};
  for (int k = 0; k < args.inputs; ++k) {
    const Strided& array = args.arrays[k].rows;
    inputs[k] = load_element<Input>(array.at(at[k]), array.dtype);
  }
  if (args.divides_integers() && inputs[1] == 0) *args.fault = {Problem::division_by_zero};
  const ChainStep only{args.function, kMaxInputs, {0, 1, 2}};
  T result = 0;
  for (const ChainStep& step : args.chain.empty() ? std::span(&only, 1) : args.chain) {
    result = scalar::visit_function<T>(step.function, [&](const auto& f) {
      return scalar::call<T>(f, [&](int k) {
        if (step.sources[k] == ChainStep::kNumber) return static_cast<T>(step.numbers[k]);
        return step.sources[k] == ChainStep::kPrevious ? result : inputs[step.sources[k]];
      });
    });
  }
  store_element(result, args.result().at(at[kResult]), args.result().dtype);
}

void compute(const ElementwiseArgs& args, const Offsets& at) {
  ArithmeticDTypes::visit(args.arithmetic, [&]<class T>(T) {
    compute_as<T, std::conditional_t<std::integral<T>, T, double>>(args, at);
  });
}

void walk(const ElementwiseArgs& args, Offsets at, int dim) {
  if (dim == args.result().rank || dim == kMaxRank) return compute(args, at);
  for (int64_t i = 0; i < args.result().sizes[dim]; ++i) {
    walk(args, at, dim + 1);
    for (int k = 0; k <= kResult; ++k) at[k] += args.arrays[k].rows.strides[dim];
  }
}

}  // namespace

void elementwise(const ElementwiseArgs& args, Resources& /*resources*/) {
  if (args.result().numel() == 0) return;
  if (!args.lengths) return walk(args, {}, 0);
  for (int64_t sequence = 0; sequence < args.lengths->count; ++sequence) {
    for (int64_t token = 0; token < args.lengths->lengths[sequence]; ++token) {
      Offsets at = {};
      for (int k = 0; k <= kResult; ++k) at[k] = args.arrays[k].offset(sequence, token);
      walk(args, at, 1);
    }
  }
}

}  // namespace jagged::kernels::reference
