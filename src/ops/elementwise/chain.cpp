// A chain of elementwise functions as one pass over memory. Only a trace's passes make one.

#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/elementwise/broadcast.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

Types chained_type(const Call& call) {
  return {broadcast_type(call, call.attribute<DType>("dtype"))};
}

void launch_chained(const Call& call, const Values& results, Context::Impl& context) {
  kernels::ElementwiseArgs args{.inputs = static_cast<int>(call.inputs.size()),
                                .chain = call.attribute<ChainSteps>("steps")};
  args.arrays[kernels::ElementwiseArgs::kResult].rows = strided(values_of(results[0]));
  for (int k = 0; k < args.inputs; ++k)
    args.arrays[k] = broadcast_view(call.inputs[k], args.result());
  follow_sequences(call, results[0], args);
  context.launch(args);
}

}  // namespace

constexpr Op kChained = {
    .name = "elementwise",
    .inputs = {in::array("operands").repeated()},
    .attributes = {attr<ChainSteps>("steps"), attr<DType>("dtype")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::element,
    .shape_rule = chained_type,
    .launch = launch_chained,
};

}  // namespace jagged
