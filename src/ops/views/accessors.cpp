// What is a member function or a constructor to users, and a node in a trace. The recorder knows
// their types itself.

#include "src/core/ragged/ragged_impl.h"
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

// The holes of a view may be tokens of what it views, but a batch's gradient has no room for them.
// A NaN there is let pass: it is zero times whatever the hole held.
void values_gradient(Backward& backward) {
  const JaggedTensor& x = backward.call.jagged(0);
  const auto as_batch = [&](const Tensor& values) {
    return JaggedTensor(values, x.ragged(), x.ragged_dim());
  };
  Tensor g = backward.cotangent().dense();
  const bool may_have_holes =
      !is_known_packed(x.ragged()) ||
      (!x.ragged().device().is_cuda() &&
       !known_equal(g.size(x.ragged_dim() - 1), x.ragged().num_tokens()));
  if (may_have_holes) {
    const Tensor is_reached = abs(stop_gradient(g)) > 0;
    const Array zero = zeros_unless(
        sum(is_reached) > sum(as_batch(is_reached)),
        "x.values(), whose holes may get no gradient (use contiguous(x).values() in a loss)");
    g = g + to(zero.dense(), g.dtype());
  }
  backward.give(0, as_batch(g));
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
