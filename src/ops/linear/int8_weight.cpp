#include "src/ops/linear/int8_weight.h"

#include <bit>

#include "jagged/elementwise.h"
#include "jagged/sequences.h"
#include "kernels/interface/linear/int8_linear.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/linear/projection.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

using kernels::kGroupSize;
using kernels::kPanelWidth;
using kernels::kQuadSize;
using kernels::kWeightOffset;

// Temporaries stay in the cache, and are too small for the pool to give their blocks to a weight,
// which would keep the slack. A GPU needs more for each launch.
int64_t most_elements_at_once(Device device) { return device.is_cuda() ? 1 << 20 : 1 << 15; }

Shape padded_sizes(const SymInt& outputs, const SymInt& inputs) {
  return {(outputs + (kPanelWidth - 1)) / kPanelWidth * kPanelWidth,
          (inputs + (kGroupSize - 1)) / kGroupSize * kGroupSize};
}

Shape panel_sizes(const Shape& plain) {
  return {plain[0] / kPanelWidth, plain[1] / kQuadSize, kPanelWidth, kQuadSize};
}

// H[i, j] is -1 to the number of bits that i and j share. A GPU makes it without the host's memory.
Tensor hadamard(Device device) {
  constexpr int64_t kBits = std::countr_zero(uint64_t{kGroupSize});
  const Tensor bit_values =
      pow(full({}, 2, DType::int32, device), arange(kBits, DType::int32, device));
  const Tensor numbers = unsqueeze(arange(kGroupSize, DType::int32, device), 1);
  const Tensor bits = to(bitwise_and(numbers, bit_values) != 0, DType::float32);
  return 1 - 2 * remainder(linear(bits, bits), 2);
}

Array each_group_times(const Array& x, const Tensor& matrix) {
  return x.visit([&](const auto& own) {
    return flatten(linear(unflatten(own, -1, {x.size(-1) / kGroupSize, kGroupSize}), matrix), -2);
  });
}

Shape plain_sizes(const Tensor& q) {
  return q.dim() == 2 ? q.sizes() : Shape{q.size(0) * kPanelWidth, q.size(1) * kQuadSize};
}

// Calls body(first, last) on pieces of whole panels.
template <class Body>
void in_pieces(const Tensor& q, const Body& body) {
  const Shape sizes = plain_sizes(q);
  const int64_t rows = sizes[0].value();
  const int64_t panel = std::max<int64_t>(sizes[1].value(), 1) * kPanelWidth;
  const int64_t step =
      std::max<int64_t>(most_elements_at_once(q.device()) / panel, 1) * kPanelWidth;
  for (int64_t first = 0; first < rows; first += step) body(first, std::min(first + step, rows));
}

// A view [panels, kPanelWidth, quads, kQuadSize] of these rows, in either layout.
Tensor piece_of(const Tensor& q, int64_t first, int64_t last) {
  if (q.dim() != 2) return transpose(slice(q, 0, first / kPanelWidth, last / kPanelWidth), 1, 2);
  return reshape(slice(q, 0, first, last),
                 {(last - first) / kPanelWidth, kPanelWidth, q.size(1) / kQuadSize, kQuadSize});
}

int offset_of(const Tensor& q) { return q.dim() == 2 ? 0 : kWeightOffset; }

TensorType type_in_layout(const Shape& plain, bool in_panels) {
  return in_panels ? TensorType{DType::uint8, panel_sizes(plain)} : TensorType{DType::int8, plain};
}

Types quantized_type(const Call& call) {
  projection::check_weight(call.name, call.inputs[0]);
  const Shape& sizes = call.tensor(0).sizes();
  if (sizes[1] > kernels::kMaxInt8Inputs) {
    fail(call.name, "the rows of {} are past the limit of {} inputs", call.tensor(0),
         kernels::kMaxInt8Inputs);
  }
  return {type_in_layout(padded_sizes(sizes[0], sizes[1]), call.attribute<bool>("panels")),
          TensorType{DType::float32, {sizes[0]}}};
}

void launch_quantize(const Call& call, const Values& results, Context::Impl& /*context*/) {
  const Tensor& weight = call.tensor(0);
  const auto& q = std::get<Tensor>(results[0]);
  const auto& scales = std::get<Tensor>(results[1]);
  const Shape sizes = plain_sizes(q);
  if (sizes[1] == 0) return copy_(scales, zeros({}, DType::float32, q.device()));
  // Dividing first keeps the sums finite.
  const Tensor rotation = hadamard(q.device()) / kGroupSize;
  in_pieces(q, [&](int64_t first, int64_t last) {
    const Tensor own = slice(weight, 0, first, last);
    const Tensor padded = zeros({last - first, sizes[1]}, DType::float32, q.device());
    copy_(slice(slice(padded, 0, 0, own.size(0)), 1, 0, own.size(1)), own);
    const Tensor rotated = each_group_times(padded, rotation).dense();
    const Tensor unit = max(abs(rotated), 1) / 127;
    // A row of zeros gives NaN here, which becomes the integer 0.
    const Tensor steps = to(round(rotated / unsqueeze(unit, 1)), DType::int32);
    const Tensor piece = piece_of(q, first, last);
    copy_(piece, view(steps + offset_of(q), piece.sizes()));
    copy_(slice(scales, 0, first, last), slice(unit, 0, 0, own.size(0)) * kGroupSize);
  });
}

}  // namespace

constexpr Op kQuantizeWeight = {
    .name = "quantize_weight",
    .inputs = {in::tensor("weight")},
    .attributes = {attr<bool>("panels")},
    .effects = Effects::none,
    .shape_rule = quantized_type,
    .launch = launch_quantize,
};

Tensor int8_in_layout(const Tensor& q, bool in_panels) {
  if (in_panels == (q.dim() != 2)) return q;
  const auto [dtype, sizes] = type_in_layout(plain_sizes(q), in_panels);
  const Tensor other = empty(sizes, dtype, q.device());
  in_pieces(q, [&](int64_t first, int64_t last) {
    copy_(piece_of(other, first, last),
          to(piece_of(q, first, last), DType::int32) + (offset_of(other) - offset_of(q)));
  });
  return named_like(other, q);
}

void check_int8_weight(std::string_view operation, const Tensor& q, const Tensor& scales,
                       const SymInt& inputs) {
  if (scales.dtype() == DType::float32 && scales.dim() == 1) {
    const auto [dtype, sizes] = type_in_layout(padded_sizes(scales.size(0), inputs), q.dim() != 2);
    if (q.dtype() == dtype && q.sizes() == sizes && inputs <= kernels::kMaxInt8Inputs) return;
  }
  fail(operation, "{} and {} are no int8 weight of {} inputs", q, scales, inputs);
}

Array dequantized_rows(const Array& rows, const Array& scales, const SymInt& inputs) {
  // The product is of small integers, and so exact on any device.
  const Array whole = each_group_times(to(rows, DType::float32), hadamard(rows.device()));
  return whole.visit([&](const auto& x) { return slice(x, -1, 0, inputs); }) *
         (scales / kGroupSize);
}

PackedWeight quantize_weight(const Tensor& weight) {
  const Attribute layout = {"panels", reads_panels(weight.device())};
  const Values parts = jagged::apply(kQuantizeWeight, Values{weight}, {&layout, 1});
  return detail::Access::make<PackedWeight>(
      detail::PackedParts{.elements = named_like(std::get<Tensor>(parts[0]), weight),
                          .outputs = weight.size(0),
                          .inputs = weight.size(1),
                          .scales = std::get<Tensor>(parts[1])});
}

}  // namespace jagged
