#include "jagged/rotary.h"

#include <cmath>

#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "jagged/sequences.h"
#include "jagged/views.h"
#include "kernels/interface/attention/rotary.h"
#include "kernels/interface/copy.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

constexpr std::string_view kRotaryName = "rotary_embedding";
enum : uint8_t { kRotated, kFrequencies, kPositions };

void check_frequencies(const JaggedTensor& x, const Tensor& frequencies) {
  check_computable(kRotaryName, frequencies, DType::float32);
  if (frequencies.dtype() != DType::float32 || frequencies.dim() < 1 || frequencies.dim() > 2 ||
      (frequencies.dim() == 2 && frequencies.size(0) != x.size(0))) {
    fail(kRotaryName, "the frequencies for {} must be f32[n] or f32[{}, n], not {}", x, x.size(0),
         frequencies);
  }
  const SymInt width = 2 * frequencies.size(-1);
  if (width > x.size(-1)) {
    fail(kRotaryName, "the frequencies {} turn {} features, but a head of {} has {}", frequencies,
         width, x, x.size(-1));
  }
  if (width > 2 * kernels::kMaxRotatedPairs) {
    fail(kRotaryName,
         "turning {} features is past the limit of {}; split them into heads with unflatten", width,
         2 * kernels::kMaxRotatedPairs);
  }
}

Types rotary_type(const Call& call) {
  const JaggedTensor& x = call.jagged(kRotated);
  check_floating(kRotaryName, "x", Operand(call.inputs[kRotated]));
  if (x.dim() > 4 || x.ragged_dim() == x.dim() - 1) {
    fail(kRotaryName, "x must be [B, j, D], [B, j, H, D] or [B, H, j, D], not {}", x);
  }
  check_frequencies(x, call.tensor(kFrequencies));
  if (call.has(kPositions)) {
    const JaggedTensor& positions = call.jagged(kPositions);
    check_computable(kRotaryName, positions, DType::int32);
    if (positions.dim() != 2 || !kernels::IndexDTypes::contains(positions.dtype())) {
      fail(kRotaryName, "the positions must be i32[B, j] or i64[B, j], not {}", positions);
    }
    check_same_lengths(kRotaryName, x, positions);
  }
  return {packed_type(x, x.dtype())};
}

// [tokens, heads, features]
kernels::Tokens features_of(const JaggedTensor& x, kernels::Span features) {
  kernels::Tokens heads = tokens(x);
  kernels::Strided& rows = heads.rows;
  if (rows.rank == 2) {
    rows = {rows.data, rows.dtype, 3, {rows.sizes[0], 1}, {rows.strides[0], 0, rows.strides[1]}};
  }
  rows.sizes[2] = features.size();
  if (rows.numel() > 0) rows.data = rows.at(features.begin * rows.strides[2]);
  return heads;
}

void launch_rotary(const Call& call, const Values& results, Context::Impl& context) {
  const JaggedTensor& x = call.jagged(kRotated);
  const auto& result = std::get<JaggedTensor>(results[0]);
  kernels::Strided frequencies = strided(call.tensor(kFrequencies));
  if (frequencies.rank == 1) {
    frequencies = {frequencies.data,
                   frequencies.dtype,
                   2,
                   {x.size(0).value(), frequencies.sizes[0]},
                   {0, frequencies.strides[0]}};
  }
  const kernels::Span rotated{0, 2 * frequencies.sizes[1]};
  const kernels::Span rest{rotated.end, x.size(-1).value()};
  context.launch(kernels::RotaryArgs{
      .lengths = lengths_of(x),
      .source = features_of(x, rotated),
      .destination = features_of(result, rotated),
      .frequencies = frequencies,
      .positions =
          call.has(kPositions) ? std::optional(tokens(call.jagged(kPositions))) : std::nullopt,
      .pairs_adjacent = call.attribute<bool>("adjacent"),
      .scale = static_cast<float>(std::get<double>(call.attribute<Scalar>("scale").value()))});
  if (rest.empty()) return;
  context.launch(
      kernels::CopySequencesArgs{lengths_of(x), features_of(x, rest), features_of(result, rest)});
}

// Turning a pair further moves it at a right angle to itself.
Array frequency_gradient(const Backward& backward) {
  const Call& call = backward.call;
  const SymInt pairs = call.tensor(kFrequencies).size(-1);
  const bool is_adjacent = call.attribute<bool>("adjacent");
  const auto half = [&](const Array& x, int which) {
    const JaggedTensor all = widened(x).jagged();
    return is_adjacent ? slice(all, -1, which, 2 * pairs, 2)
                       : slice(all, -1, which * pairs, (which + 1) * pairs);
  };
  const Array y = backward.result();
  const Array g = backward.cotangent();
  JaggedTensor angles = half(g, 1) * half(y, 0) - half(g, 0) * half(y, 1);
  if (angles.dim() == 4) angles = sum(angles, 3 - angles.ragged_dim());
  const JaggedTensor positions =
      call.has(kPositions) ? call.jagged(kPositions) : position_ids(angles);
  return sum(angles * unsqueeze(positions, 2), kRaggedDim);
}

void rotary_gradient(Backward& backward) {
  const Call& call = backward.call;
  backward.give(kFrequencies, [&] { return frequency_gradient(backward); });
  backward.give(kRotated, [&] {
    return Array(backward.again({backward.cotangent(), -call.tensor(kFrequencies)})[0]);
  });
}

JaggedTensor rotate(const JaggedTensor& x, const Tensor& frequencies, const Value& positions,
                    const RotaryOptions& options) {
  if (!(std::abs(options.scale) <= std::numeric_limits<float>::max())) {
    fail(kRotaryName, "scale = {} is not a finite float32", options.scale);
  }
  return apply<JaggedTensor>(
      kRotary, {x, frequencies, positions},
      {{"adjacent", options.pairing == Pairing::adjacent}, {"scale", Scalar(options.scale)}});
}

// Copies only if the sequences are not evenly spaced.
JaggedTensor as_batch(const Tensor& x) {
  return from_dense(unflatten(flatten(x, 0, 1), 0, {x.size(0), x.size(1)}));
}

}  // namespace

constexpr Op kRotary = {
    .name = kRotaryName,
    .inputs = {in::batch("x"), in::tensor("frequencies"), in::batch("positions").optional()},
    .attributes = {attr<bool>("adjacent"), attr<Scalar>("scale")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = rotary_type,
    .launch = launch_rotary,
    .gradient = rotary_gradient,
    .vmap = vmap_rotary,
};

Tensor rotary_frequencies(const SymInt& width, double base, Device device) {
  if (width < 0 || width % 2 != 0 || !(base > 0 && std::isfinite(base))) {
    fail("rotary_frequencies", "width = {} must be even and not negative, and base = {} positive",
         width, base);
  }
  // An angle magnifies the last bit. So this goes in float32, step by step as models were trained,
  // and on the CPU, since a GPU's pow rounds differently.
  return to(reciprocal(pow(base, arange(0, width, 2, DType::float32, Device::cpu()) / width)),
            device);
}

JaggedTensor rotary_embedding(const JaggedTensor& x, const Tensor& frequencies,
                              const RotaryOptions& options) {
  if (const auto* dense = std::get_if<Tensor>(&options.positions)) {
    fail(kRotaryName, "the positions for {} must be [B, j], not {}; make them with position_ids", x,
         *dense);
  }
  const auto* positions = std::get_if<JaggedTensor>(&options.positions);
  return rotate(x, frequencies, positions != nullptr ? *positions : Value(), options);
}

Tensor rotary_embedding(const Tensor& x, const Tensor& frequencies, const RotaryOptions& options) {
  const Checks checks(kRotaryName);
  if (x.dim() < 3 || x.dim() > 4)
    fail(kRotaryName, "x must be [B, L, D] or [B, L, H, D], not {}", x);
  const Shape tokens = {x.size(0), x.size(1)};
  Value positions;
  if (!std::holds_alternative<std::monostate>(options.positions)) {
    const auto* dense = std::get_if<Tensor>(&options.positions);
    if (dense == nullptr || (dense->sizes() != tokens && dense->sizes() != Shape{x.size(1)})) {
      fail(kRotaryName, "the positions for {} must be dense, {} or [{}]", x, tokens, x.size(1));
    }
    positions = as_batch(expand(*dense, tokens));
  }
  return unflatten(rotate(as_batch(x), frequencies, positions, options).values(), 0, tokens);
}

}  // namespace jagged
