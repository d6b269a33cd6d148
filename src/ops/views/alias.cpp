// Views of the whole input, which only a trace tells from it.

#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

Types alias_type(const Call& call) {
  const Operand x(call.inputs[0]);
  return {x.view(x.values().sizes())};
}

Values view_alias(const Call& call, const Types& /*types*/) { return {call.inputs[0]}; }

}  // namespace

constexpr Op kAlias = {
    .name = "alias",
    .inputs = {in::array("x")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = alias_type,
    .try_view = view_alias,
    .gradient = pass_gradient,
    .vmap = vmap_elements,
};

constexpr Op kStopGradient = {
    .name = "stop_gradient",
    .inputs = {in::array("x")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = alias_type,
    .try_view = view_alias,
    .gradient = no_gradient,
    .vmap = vmap_elements,
};

Tensor stop_gradient(const Tensor& x) { return apply<Tensor>(kStopGradient, {x}); }
JaggedTensor stop_gradient(const JaggedTensor& x) {
  return apply<JaggedTensor>(kStopGradient, {x});
}

}  // namespace jagged
