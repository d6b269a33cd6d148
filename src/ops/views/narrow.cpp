// Views between a dense batch and a jagged one.

#include <algorithm>

#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/op.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/batching/padded_batch.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kPadded, kRowStarts, kRowLengths };

Types narrow_type(const Call& call) {
  const Tensor& padded = call.tensor(kPadded);
  check_padded(call.name, padded);
  for (const auto& [input, what] : {std::pair{kRowStarts, "starts"}, {kRowLengths, "lengths"}}) {
    if (!call.has(input)) continue;
    check_indices(call.name, what, call.tensor(input));
    check_padded(call.name, padded, what, call.tensor(input).size(0));
  }
  // What vmap needs to know of a batch of one.
  if (!call.has(kRowLengths) && is_known_one(padded.size(0))) {
    const SymInt length = padded.size(1);
    return {TensorType{padded.dtype(), splice(padded.sizes(), 0, 1, {})},
            RaggedType{.batch_size = 1,
                       .device = Device::cpu(),
                       .is_packed = true,
                       .min_seqlen = length,
                       .max_seqlen = length,
                       .num_tokens = length}};
  }
  return {TensorType{padded.dtype(), splice(padded.sizes(), 0, 2, {kSizeFromData})},
          RaggedType{
              padded.size(0),
              common_device(call.name, call.inputs.subspan(kRowStarts)).value_or(Device::cpu())}};
}

// The tokens of a padded tensor in one dimension, each row `pitch` tokens after the last.
struct MergedRows {
  Tensor values;
  int64_t pitch;
};

MergedRows merge_rows(std::string_view operation, const Tensor& padded) {
  const kernels::Strided from = strided(padded);
  const int64_t batch_size = from.sizes[0];
  const int64_t width = from.sizes[1];
  if (batch_size == 1 || width == 1 || from.numel() == 0 ||
      from.strides[0] == width * from.strides[1]) {
    return {flatten(padded, 0, 1), width};
  }
  // The rows of a wider buffer, or of [B, H, L, D] transposed, lie a whole number of tokens apart.
  if (from.strides[1] == 0 || from.strides[0] % from.strides[1] != 0 ||
      from.strides[0] < width * from.strides[1]) {
    fail(operation, "the rows of {} do not follow each other in memory; make it contiguous first",
         padded);
  }
  const int64_t pitch = from.strides[0] / from.strides[1];
  const Shape sizes = splice(padded.sizes(), 0, 2, {(batch_size - 1) * pitch + width});
  check_sizes(operation, sizes);
  kernels::Extents strides = {};
  std::ranges::copy(padded.strides().subspan(1), strides.begin());
  return {view_of(padded, sizes, strides), pitch};
}

Values view_narrowed(const Call& call, const Types& types) {
  const Tensor& padded = call.tensor(kPadded);
  const int64_t width = padded.size(1).value();
  const kernels::IntegerList whole_rows{&width, DType::int64, 0};
  const auto [values, pitch] = merge_rows(call.name, padded);
  const kernels::InRows rule{
      .starts = integer_list(call.inputs[kRowStarts]),
      .lengths = call.has(kRowLengths) ? integer_list(call.inputs[kRowLengths]) : whole_rows,
      .width = width,
      .pitch = pitch,
      .capacity = values.size(0).value()};
  return {values, build_ragged(call, {.formula = rule,
                                      .count = padded.size(0).value(),
                                      .device = std::get<RaggedType>(types[1]).device,
                                      .length_bound = width,
                                      .token_bound = padded.size(0).value() * width})};
}

// The zeros may have other strides than the input had, and their view then has other offsets.
void narrow_gradient(Backward& backward) {
  const Array padded = backward.input(kPadded);
  const JaggedTensor tokens =
      gradient_of_tokens(backward.cotangent().dense(), std::get<Ragged>(backward.results[1]), 1);
  const Tensor whole = zeros(padded.sizes(), padded.dtype(), padded.device());
  const Values view = backward.again({whole});
  const JaggedTensor rows(std::get<Tensor>(view[0]), std::get<Ragged>(view[1]));
  copy_(rows, with_lengths_of(tokens, rows.ragged()));
  backward.give(kPadded, whole);
}

JaggedTensor narrow_rows(const Op& op, const Values& inputs) {
  const Values results = jagged::apply(op, inputs);
  return {std::get<Tensor>(results[0]), std::get<Ragged>(results[1])};
}

Types to_dense_type(const Call& call) {
  const JaggedTensor& x = call.jagged(0);
  if (x.min_seqlen() != x.max_seqlen()) {
    fail(call.name, "the lengths of {} run from {} to {}; use to_padded", x, x.min_seqlen(),
         x.max_seqlen());
  }
  return {TensorType{x.dtype(), padded_shape(x, x.max_seqlen())}};
}

Values view_as_dense(const Call& call, const Types& types) {
  const JaggedTensor& x = call.jagged(0);
  const Shape& sizes = std::get<TensorType>(types[0]).sizes;
  if (x.numel() == 0) return {view_of(x.values(), sizes, row_major_strides(sizes))};
  const std::vector<int64_t>& offsets = host_offsets(x.ragged());
  const int64_t pitch = offsets[1] - offsets[0];
  for (size_t i = 2; i + 1 < offsets.size(); ++i) {
    if (offsets[i] - offsets[i - 1] != pitch) {
      fail(call.name, "the sequences of {} are not evenly spaced; use to_padded to copy them", x);
    }
  }
  const int64_t token_stride = x.values().strides()[x.ragged_dim() - 1];
  kernels::Extents strides = {pitch * token_stride};
  std::ranges::copy(x.values().strides(), strides.begin() + 1);
  return {view_of(x.values(), sizes, strides, offsets[0] * token_stride)};
}

void to_dense_gradient(Backward& backward) {
  backward.give(0,
                unpadded_like(backward.cotangent().dense(), backward.call.jagged(0), Side::right));
}

}  // namespace

constexpr Op kNarrow = {
    .name = "narrow",
    .inputs = {in::tensor("padded"), in::tensor("starts").optional(),
               in::tensor("lengths").optional()},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = narrow_type,
    .try_view = view_narrowed,
    .gradient = narrow_gradient,
};

constexpr Op kFromDense = {
    .name = "from_dense",
    .inputs = {in::tensor("padded"), in::tensor("starts").optional(),
               in::tensor("lengths").optional()},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = narrow_type,
    .try_view = view_narrowed,
    .gradient = narrow_gradient,
    .vmap = vmap_reshape,
};

constexpr Op kToDense = {
    .name = "to_dense",
    .inputs = {in::batch("x")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = to_dense_type,
    .try_view = view_as_dense,
    .gradient = to_dense_gradient,
    .vmap = vmap_reshape,
};

JaggedTensor narrow(const Tensor& padded, const Indices& lengths) {
  return narrow_rows(kNarrow, {padded, {}, lengths.tensor()});
}

JaggedTensor narrow(const Tensor& padded, const Indices& starts, const Indices& lengths) {
  return narrow_rows(kNarrow, {padded, starts.tensor(), lengths.tensor()});
}

JaggedTensor from_dense(const Tensor& batch) { return narrow_rows(kFromDense, {batch, {}, {}}); }

Tensor to_dense(const JaggedTensor& x) { return apply<Tensor>(kToDense, {with_host_lengths(x)}); }

}  // namespace jagged
