// What is a member function or a constructor to users, and a node in a trace. The recorder knows
// their types itself.

#include "src/core/ragged/ragged_impl.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

template <auto kGet>
Values got(const Call& call, const Types& /*types*/) {
  Values results;
  results.emplace_back(kGet(call));
  return results;
}

constexpr auto kGetValues = [](const Call& call) { return call.jagged(0).values(); };
constexpr auto kGetRagged = [](const Call& call) { return call.jagged(0).ragged(); };
constexpr auto kGetPacked = [](const Call& call) { return call.ragged(0).packed(); };
constexpr auto kGetOffsets = [](const Call& call) { return call.ragged(0).offsets(); };
constexpr auto kGetLengths = [](const Call& call) { return call.ragged(0).lengths(); };
constexpr auto kGetOnHost = [](const Call& call) { return on_host(call.ragged(0)); };
constexpr auto kGetJagged = [](const Call& call) {
  return JaggedTensor(call.tensor(0), call.ragged(1), call.attribute<int64_t>("ragged_dim"));
};

Types known_to_recorder(const Call& /*call*/) { return {}; }

template <auto kGet>
constexpr Op accessor(std::string_view name, Parameter input, void (*gradient)(Backward&) = nullptr,
                      void (*vmap)(Batching&) = nullptr) {
  return {
      .name = name,
      .inputs = {input},
      .effects = Effects::none,
      .independence = Independence::sequences,
      .is_accessor = true,
      .shape_rule = known_to_recorder,
      .try_view = got<kGet>,
      .gradient = gradient,
      .vmap = vmap,
  };
}

void values_gradient(Backward& backward) {
  const JaggedTensor& x = backward.call.jagged(0);
  const Tensor g = backward.cotangent().dense();
  backward.give(0, backward.reads_source ? JaggedTensor(g, x.ragged(), x.ragged_dim())
                                         : gradient_of_tokens(g, x.ragged(), x.ragged_dim()));
}

void construction_gradient(Backward& backward) {
  const JaggedTensor g = backward.cotangent().jagged();
  const Call& call = backward.call;
  backward.give(0, placed_in_zeros(g, call.ragged(1), call.tensor(0).size(g.ragged_dim() - 1)));
}

}  // namespace

constexpr Op kValuesOf =
    accessor<kGetValues>("values", in::batch("x"), values_gradient, vmap_reshape);
constexpr Op kRaggedOf = accessor<kGetRagged>("ragged", in::batch("x"));
constexpr Op kPackedOf = accessor<kGetPacked>("packed", in::ragged("ragged"));
constexpr Op kOffsetsOf = accessor<kGetOffsets>("offsets", in::ragged("ragged"));
constexpr Op kLengthsOf = accessor<kGetLengths>("lengths", in::ragged("ragged"));

constexpr Op kOnHost = {
    .name = "fetch_lengths",
    .inputs = {in::ragged("ragged")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = known_to_recorder,
    .try_view = got<kGetOnHost>,
};

constexpr Op kJaggedOf = {
    .name = "JaggedTensor",
    .inputs = {in::tensor("values"), in::ragged("ragged")},
    .attributes = {attr<int64_t>("ragged_dim")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = known_to_recorder,
    .try_view = got<kGetJagged>,
    .gradient = construction_gradient,
    .vmap = vmap_reshape,
};

}  // namespace jagged
