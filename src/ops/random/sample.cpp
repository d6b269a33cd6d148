#include <cmath>
#include <limits>

#include "jagged/normalization.h"
#include "kernels/interface/random.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/random/draws.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

constexpr std::string_view kSampleName = "sample";

Types nucleus_type(const Call& call) {
  const Operand probabilities(call.inputs[0]);
  if (probabilities.dtype() != DType::float32)
    fail(call.name, "the probabilities must be f32, not {}", probabilities);
  return {probabilities.result(
      DType::float32,
      with_size(probabilities.value_sizes(), probabilities.feature_dim(call.name, -1), 1))};
}

void launch_nucleus(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor probabilities = contiguous(Operand(call.inputs[0]).packed_values());
  const Tensor& least = values_of(results[0]);
  context.launch(kernels::NucleusArgs{
      .probabilities = probabilities.data<float>(),
      .rows = least.numel().value(),
      .width = probabilities.size(-1).value(),
      // Not 0, which keeping nothing would reach.
      .mass =
          std::max(static_cast<float>(call.attribute<std::optional<double>>("top_p").value_or(1)),
                   std::numeric_limits<float>::min()),
      .least = least.mutable_data<float>()});
}

void check_sampling(const Value& input, const SampleOptions& options) {
  const Checks checks(kSampleName);
  const Operand logits(input);
  check_floating(kSampleName, "the logits", logits);
  if (logits.dim() < 2 || logits.value_sizes()[logits.feature_dim(kSampleName, -1)] < 1) {
    fail(kSampleName, "the logits must be [B, ..., classes], not {}", logits);
  }
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail(kSampleName, "temperature must be finite and not negative, not {}", options.temperature);
  }
  if (options.top_k && *options.top_k < 1) {
    fail(kSampleName, "top_k = {} is not positive; leave it out to keep all", *options.top_k);
  }
  if (!(options.top_p >= 0 && options.top_p <= 1)) {
    fail(kSampleName, "top_p = {} is not from 0 to 1", options.top_p);
  }
}

// Each class waits for an exponential time at the rate of its probability, and the first wins.
// Unlike a running sum, this cannot be rounded onto a class that has no probability.
template <class AnyTensor>
AnyTensor race(const AnyTensor& probabilities, const Tensor& seeds, const SampleOptions& options) {
  const AnyTensor numbers =
      draws(kSampleName, probabilities, seeds, {options.starts, options.stream}, {})
          .template as<AnyTensor>();
  // Half a step, so that no time is 0.
  return argmin(probabilities / log1p(-0x1p-25 - numbers * (1 - 0x1p-24)), -1, {.keepdim = true});
}

template <class AnyTensor>
AnyTensor sample_classes(const AnyTensor& given, const Tensor& seeds,
                         const SampleOptions& options) {
  check_sampling(given, options);
  const bool is_greedy = options.temperature < std::numeric_limits<float>::min();
  const std::optional<int64_t> kept = is_greedy ? 1 : options.top_k;
  TopK<AnyTensor> classes{.values = stop_gradient(given), .indices = {}};
  if (kept) classes = topk(classes.values, sym_min(*kept, given.size(-1)));

  const AnyTensor logits = to(classes.values, DType::float32);
  const AnyTensor largest = max(logits, -1, {.keepdim = true});
  const double temperature =
      std::min<double>(options.temperature, std::numeric_limits<float>::max());
  AnyTensor probabilities =
      softmax(is_greedy || temperature == 1 ? logits : (logits - largest) / temperature, -1);
  if (options.top_p < 1) {
    const auto least =
        apply<AnyTensor>(kNucleus, {probabilities}, {{"top_p", std::optional(options.top_p)}});
    probabilities = where(probabilities < least, 0, probabilities);
  }
  const AnyTensor winner = race(probabilities, seeds, options);
  return squeeze(where(isfinite(largest), kept ? gather(classes.indices, -1, winner) : winner, -1),
                 -1);
}

}  // namespace

// The least probability that top_p keeps in each row.
constexpr Op kNucleus = {
    .name = "sample.nucleus",
    .inputs = {in::array("probabilities")},
    .attributes = {attr<std::optional<double>>("top_p")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .access = AccessPattern::last_dim,
    .shape_rule = nucleus_type,
    .launch = launch_nucleus,
    .gradient = no_gradient,
    .vmap = vmap_rows,
};

Tensor sample(const Tensor& logits, const Indices& seeds, const SampleOptions& options) {
  return sample_classes(logits, seeds.tensor(), options);
}

JaggedTensor sample(const JaggedTensor& logits, const Indices& seeds,
                    const SampleOptions& options) {
  return sample_classes(logits, seeds.tensor(), options);
}

}  // namespace jagged
