#include "src/ops/linear/depthwise.h"

#include "jagged/sequences.h"
#include "kernels/interface/linear/depthwise.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kTokenTable, kWindows, kTapWeights, kChannelBias };

Types depthwise_type(const Call& call) {
  const Tensor& table = call.tensor(kTokenTable);
  const Tensor& weights = call.tensor(kTapWeights);
  const Tensor& bias = call.tensor(kChannelBias);
  const Operand windows(call.inputs[kWindows]);
  check_floating(call.name, "the input", Operand(call.inputs[kTokenTable]));
  const int64_t last = windows.feature_dim(call.name, -1);
  const Shape sizes = windows.value_sizes();
  if (table.dim() != 2 || windows.dtype() != DType::int64 || weights.dtype() != DType::float32 ||
      bias.dtype() != DType::float32 || sizes[last] != 3 || weights.dim() != 2 ||
      weights.size(1) != table.size(1) || bias.sizes() != Shape{table.size(1)}) {
    fail(call.name, "{}, {}, {} and {} do not fit together", table, windows, weights, bias);
  }
  return {windows.result(table.dtype(), with_size(sizes, last, table.size(1)))};
}

void launch_depthwise(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor& result = values_of(results[0]);
  const Tensor table = contiguous(call.tensor(kTokenTable));
  const Tensor windows = contiguous(Operand(call.inputs[kWindows]).packed_values());
  const Tensor weights = contiguous(call.tensor(kTapWeights));
  const Tensor bias = contiguous(call.tensor(kChannelBias));
  if (result.numel() == 0) return;
  context.launch(
      kernels::DepthwiseArgs{.table = strided(table),
                             .windows = static_cast<const kernels::ConvWindow*>(windows.data()),
                             .count = (result.numel() / result.size(-1)).value(),
                             .taps = weights.size(0).value(),
                             .dilation = call.attribute<int64_t>("dilation"),
                             .weights = weights.data<float>(),
                             .bias = bias.data<float>(),
                             .result = static_cast<std::byte*>(result.mutable_data())});
}

// Tap by tap, so that nothing is K times as large as the input.
void depthwise_gradient(Backward& backward) {
  const Tensor table = after_zeros(backward.call.tensor(kTokenTable));
  const Tensor& weights = backward.call.tensor(kTapWeights);
  const Array windows = backward.input(kWindows);
  const Array g = widened(backward.cotangent());
  const auto ids_of = [&](int64_t tap) {
    return squeeze(
        rows_of_taps(windows, tap, tap + 1, backward.call.attribute<int64_t>("dilation")), -1);
  };
  const auto sum_of_outputs = [&](const Array& x) {
    return sum(flatten(unsqueeze(packed_rows(x, windows), 0), 0, -2), 0);
  };
  const int64_t taps = weights.size(0).value();
  backward.give(kTokenTable, [&] {
    Tensor total = scattered_rows(table.sizes(), 0, ids_of(0), g * weights[0]);
    for (int64_t tap = 1; tap < taps; ++tap) {
      total = total + scattered_rows(table.sizes(), 0, ids_of(tap), g * weights[tap]);
    }
    return slice(total, 0, 1);
  });
  backward.give(kTapWeights, [&] {
    std::vector<Tensor> each;
    each.reserve(taps);
    for (int64_t tap = 0; tap < taps; ++tap)
      each.push_back(sum_of_outputs(g * embedding(ids_of(tap), table)));
    return stack(each);
  });
  backward.give(kChannelBias, [&] { return sum_of_outputs(g); });
}

}  // namespace

constexpr Op kDepthwise = {
    .name = "conv1d.depthwise",
    .inputs = {in::tensor("table"), in::array("windows"), in::tensor("weights"),
               in::tensor("bias")},
    .attributes = {attr<int64_t>("dilation")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = depthwise_type,
    .launch = launch_depthwise,
    .gradient = depthwise_gradient,
    .vmap = vmap_depthwise,
};

Tensor after_zeros(const Tensor& table) {
  return cat({zeros({1, table.size(1)}, table.dtype(), table.device()), table});
}

Array rows_of_taps(const Array& windows, int64_t first, int64_t end, int64_t dilation) {
  const auto field = [&](int64_t index) {
    return windows.visit([&](const auto& own) { return narrow(own, -1, index, 1); });
  };
  const Array rows = field(0) + arange(first, end, 1, DType::int64, windows.device()) * dilation;
  return where((field(1) <= rows) & (rows < field(2)), rows + 1, 0);
}

Array depthwise(const Tensor& table, const Array& windows, const Tensor& weights,
                const Tensor& bias, int64_t dilation) {
  const Value inputs[] = {table, windows.value(), weights, bias};
  const Attribute attributes[] = {{"dilation", dilation}};
  return Array(jagged::apply(kDepthwise, inputs, attributes)[0]);
}

}  // namespace jagged
