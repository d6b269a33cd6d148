#include "jagged/copy.h"
#include "jagged/factories.h"
#include "src/ops/table.h"
#include "src/ops/vmap/batching.h"
#include "src/ops/vmap/rules.h"

namespace jagged {

void vmap_elements(Batching& batching) {
  const Call& call = batching.call;
  std::vector<std::optional<Batched>> operands(call.inputs.size());
  std::vector<const Batched*> present;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (batching.operands[i]) {
      operands[i] = batching.lazy(i);
    } else if (call.has(i) && batching.sequences.varies(call.size(i))) {
      operands[i] = Batched::number(batching.sequences, call.size(i), batching.result().device);
    }
    if (operands[i]) present.push_back(&*operands[i]);
  }
  const Shape sizes = common_sizes(present);
  Values inputs(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]) inputs[i] = operands[i]->lined_up(sizes).value();
  }
  batching.give(Batched{&batching.sequences, Array(batching.call_with(inputs)[0]), sizes,
                        std::ranges::all_of(present, &Batched::is_shared)});
}

void vmap_bucketize(Batching& batching) {
  const Batched x = batching.whole();
  if (const std::optional<Values> inputs = batching.inputs_with({x.carrier.value()})) {
    batching.give(x, batching.call_with(*inputs)[0]);
  }
}

void vmap_random(Batching& batching) {
  const Batched seeds = batching.whole(0).unshared();
  const Shape features = batching.sequences.features(seeds.sizes);
  const Array positions = batching.whole(1).unshared().with_features(features);
  if (const std::optional<Values> inputs =
          batching.inputs_with({seeds.with_features(features).value(), positions.value()})) {
    batching.give(seeds, batching.call_with(*inputs)[0]);
  }
}

void vmap_transfer(Batching& batching) {
  const Batched& x = batching.lazy();
  const auto move = [&](const auto& own) { return to(own, batching.result().device); };
  batching.give(x.with(x.carrier.visit(move), x.sizes));
}

void vmap_fill(Batching& batching) {
  const bool is_unset = &batching.op == &kEmpty || &batching.op == &kEmptyLike;
  const Scalar value = is_unset ? 0 : batching.call.attribute<Scalar>("value");
  const auto& [dtype, sizes, device] = batching.result();
  batching.give(Batched::shared(batching.sequences, full({}, value, dtype, device)));
}

void vmap_arange(Batching& batching) {
  const auto& [dtype, sizes, device] = batching.result();
  const SymInt& start = batching.call.size(0);
  const SymInt& step = batching.call.size(2);
  const Batched counted = Batched::iota(batching.sequences, sizes[0], device);
  if (known_equal(start, 0) && is_known_one(step)) return batching.give(counted);
  const auto line = [](const Array& i, const Array& a, const Array& b) { return i * a + b; };
  batching.give(map_elements(line, counted, Batched::number(batching.sequences, step, device),
                             Batched::number(batching.sequences, start, device)));
}

}  // namespace jagged
