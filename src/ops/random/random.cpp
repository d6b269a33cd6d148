#include "jagged/random.h"

#include "jagged/sequences.h"
#include "kernels/interface/random.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/batching/batch_lists.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/random/draws.h"
#include "src/ops/reductions/along.h"
#include "src/ops/table.h"
#include "src/ops/views/move_dim.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kSeeds, kTokenPositions, kDrawsPerToken };

Types random_type(const Call& call) {
  const Array seeds(call.inputs[kSeeds]);
  const SymInt& width = call.size(kDrawsPerToken);
  const auto stream = call.attribute<int64_t>("stream");
  const auto bits = call.attribute<int64_t>("bits");
  check_same_type(call.name, "the positions", call.inputs[kTokenPositions], seeds);
  if (seeds.dtype() != DType::int64 || bits < 1 || bits > 24) {
    fail(call.name, "it takes i64 seeds and 1 to 24 bits, not {} and {}", seeds, bits);
  }
  if (stream < 0 || stream > UINT32_MAX)
    fail(call.name, "stream = {} is not from 0 to 2^32 - 1", stream);
  if (width < 0 || width > int64_t{4} << 32) {
    fail(call.name, "a token of {} elements is past the limit of 2^34", width);
  }
  const Operand operand(call.inputs[kSeeds]);
  Shape sizes = operand.value_sizes();
  sizes.push_back(width);
  return {operand.result(DType::float32, std::move(sizes))};
}

void launch_random(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor seeds = contiguous(Operand(call.inputs[kSeeds]).packed_values());
  const Tensor positions = contiguous(Operand(call.inputs[kTokenPositions]).packed_values());
  context.launch(
      kernels::RandomArgs{.seeds = seeds.data<int64_t>(),
                          .positions = positions.data<int64_t>(),
                          // With lengths on a GPU, the two may differ in their spare tokens.
                          .rows = std::min(seeds.numel().value(), positions.numel().value()),
                          .width = call.size(kDrawsPerToken).value(),
                          .stream = static_cast<uint32_t>(call.attribute<int64_t>("stream")),
                          .is_normal = call.attribute<bool>("is_normal"),
                          .bits = static_cast<int>(call.attribute<int64_t>("bits")),
                          .result = values_of(results[0]).mutable_data<float>()});
}

// i64[B] on like's device.
Tensor list_per_sequence(std::string_view operation, std::string_view what, const Tensor& list,
                         const Array& like) {
  const Checks checks(operation);
  check_per_sequence(operation, what, list, like.size(0));
  return to(list_for(list, like.device()), DType::int64);
}

int64_t significant_bits(DType dtype) {
  return dtype == DType::float16 ? 11 : dtype == DType::bfloat16 ? 8 : 24;
}

Array draw_like(std::string_view operation, const Array& like, const Indices& seeds,
                const RandomOptions& options, bool is_normal) {
  const DType dtype = is_floating_point(like.dtype()) ? like.dtype() : DType::float32;
  return to(draws(operation, like, seeds.tensor(), options, {is_normal, significant_bits(dtype)}),
            dtype);
}

Array drop(const Array& x, double p, const Indices& seeds, const RandomOptions& options) {
  const Value input = x.value();
  check_floating("dropout", "the input", Operand(input));
  if (!(p >= 0 && p <= 1)) fail("dropout", "p = {} is not from 0 to 1", p);
  const Array probabilities = draws("dropout", x, seeds.tensor(), options, {});
  return where(probabilities < p, 0, x * (p < 1 ? 1 / (1 - p) : 0));
}

}  // namespace

constexpr Op kRandom = {
    .name = "random",
    .inputs = {in::array("seeds"), in::array("positions"), in::size("width")},
    .attributes = {attr<int64_t>("stream"), attr<bool>("is_normal"), attr<int64_t>("bits")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = random_type,
    .launch = launch_random,
    .gradient = no_gradient,
    .vmap = vmap_random,
};

Array draws(std::string_view operation, const Array& like, const Tensor& seeds,
            const RandomOptions& options, const Distribution& distribution) {
  if (like.dim() == 0) fail(operation, "{} has no dimension for the seeds", like);
  const Tensor keys = list_per_sequence(operation, "seeds", seeds, like);
  std::optional<Tensor> starts;
  if (options.starts) starts = list_per_sequence(operation, "starts", *options.starts, like);
  const auto draw = [&](const Value& of_tokens, const Value& positions, const Shape& sizes,
                        size_t leading) {
    const Value inputs[] = {of_tokens, positions, product(std::span(sizes).subspan(leading))};
    const Attribute attributes[] = {{"stream", options.stream},
                                    {"is_normal", distribution.is_normal},
                                    {"bits", distribution.bits}};
    return reshape(Array(jagged::apply(kRandom, inputs, attributes)[0]), sizes);
  };
  if (like.batch() == nullptr)
    return draw(keys, starts ? *starts : zeros_like(keys), like.sizes(), 1);
  const int64_t ragged_dim = like.jagged().ragged_dim();
  const JaggedTensor positions = position_ids(like.jagged(), {.starts = starts});
  const Array numbers = draw(zeros_like(positions) + unsqueeze(keys, 1), positions,
                             with_dim_moved(like.jagged(), ragged_dim, 1).sizes(), 2);
  return with_dim_moved(numbers.jagged(), 1, ragged_dim);
}

Tensor uniform(const Tensor& like, const Indices& seeds, const RandomOptions& options) {
  return draw_like("uniform", like, seeds, options, false).dense();
}

JaggedTensor uniform(const JaggedTensor& like, const Indices& seeds, const RandomOptions& options) {
  return draw_like("uniform", like, seeds, options, false).jagged();
}

Tensor normal(const Tensor& like, const Indices& seeds, const RandomOptions& options) {
  return draw_like("normal", like, seeds, options, true).dense();
}

JaggedTensor normal(const JaggedTensor& like, const Indices& seeds, const RandomOptions& options) {
  return draw_like("normal", like, seeds, options, true).jagged();
}

Tensor dropout(const Tensor& x, double p, const Indices& seeds, const RandomOptions& options) {
  return drop(x, p, seeds, options).dense();
}

JaggedTensor dropout(const JaggedTensor& x, double p, const Indices& seeds,
                     const RandomOptions& options) {
  return drop(x, p, seeds, options).jagged();
}

}  // namespace jagged
