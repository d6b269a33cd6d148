// conv1d lists each output's window, and then multiplies the rows that it names.

#include "jagged/convolution.h"

#include "jagged/linear.h"
#include "jagged/sequences.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/gradient.h"
#include "src/ops/linear/depthwise.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

constexpr std::string_view kConvName = "conv1d";

void check_convolution(const Array& x, const SymInt& channels, const Tensor& weight,
                       const std::optional<Tensor>& bias, const Conv1dOptions& options) {
  const Checks checks(kConvName);
  const auto check_float = [](std::string_view what, const Value& input) {
    check_floating(kConvName, what, Operand(input));
  };
  check_float("the input", x.value());
  check_float("the weight", weight);
  if (bias) check_float("the bias", *bias);
  const auto check_range = [](std::string_view what, int64_t number, int64_t least) {
    if (number < least || number > INT32_MAX) {
      fail(kConvName, "{} = {} is not from {} to 2^31 - 1", what, number, least);
    }
  };
  check_range("stride", options.stride, 1);
  check_range("dilation", options.dilation, 1);
  check_range("groups", options.groups, 1);
  check_range("padding", options.padding.left, 0);
  check_range("padding", options.padding.right, 0);
  if (weight.dim() != 3 || weight.size(1) * options.groups != channels ||
      weight.size(0) % options.groups != 0 || weight.size(0) < 1 || weight.size(2) < 1) {
    fail(kConvName,
         "for the {} channels of {} and groups = {}, the weight must be [N, {} / groups, K], with "
         "N a multiple of groups, not {}",
         channels, x, options.groups, channels, weight);
  }
  if (bias && bias->sizes() != Shape{weight.size(0)}) {
    fail(kConvName, "the bias must be [{}], not {}", weight.size(0), *bias);
  }
}

// What a sequence's length changes by, before the stride.
SymInt growth(const Tensor& weight, const Conv1dOptions& options) {
  return options.padding.left + options.padding.right - options.dilation * (weight.size(2) - 1);
}

// For outputs at `positions`, [..., 1], of sequences with these lengths and first rows.
Array windows_of(const Array& positions, const Array& lengths, const Array& first_rows,
                 const Conv1dOptions& options) {
  const Tensor field = arange(3, DType::int64, positions.device());
  const Array first = positions * options.stride - options.padding.left;
  return where(field == 0, first, where(field == 1, 0, lengths)) + first_rows;
}

// A product for every few taps, so that the rows gathered for it stay a small multiple of the
// input.
Array convolve_group(const Tensor& table, const Array& windows, const Tensor& weight,
                     const std::optional<Tensor>& bias, int64_t dilation) {
  constexpr int64_t kTapsAtOnce = 8;
  const int64_t taps = weight.size(2).value();
  // Partial sums must not be rounded to 16 bits.
  const Tensor rows = after_zeros(taps > kTapsAtOnce ? to(table, DType::float32) : table);
  std::optional<Array> total;
  for (int64_t first = 0; first < taps; first += kTapsAtOnce) {
    const Tensor matrix = flatten(transpose(slice(weight, 2, first, first + kTapsAtOnce), 1, 2), 1);
    const Array ids = rows_of_taps(windows, first, std::min(first + kTapsAtOnce, taps), dilation);
    const Array part = embedding(ids, rows).visit([&](const auto& gathered) {
      return linear(flatten(gathered, -2), matrix, first == 0 ? bias : std::nullopt);
    });
    total = total ? *total + part : part;
  }
  return to(total.value(), table.dtype());
}

// [..., N] for windows [..., 3].
Array convolve(Tensor table, const Array& windows, const Tensor& weight,
               const std::optional<Tensor>& bias, const Conv1dOptions& options) {
  const int64_t groups = options.groups;
  const Device device = table.device();
  const SymInt inputs = weight.size(1);
  const SymInt outputs = weight.size(0) / groups;
  if (inputs == 1 && (groups > 1 || outputs == 1)) {
    if (outputs != 1) {
      table = index_select(table, 1,
                           floor_divide(arange(weight.size(0), DType::int64, device), outputs));
    }
    return depthwise(
        table, windows, transpose(to(squeeze(weight, 1), DType::float32), 0, 1),
        bias ? to(*bias, DType::float32) : zeros({weight.size(0)}, DType::float32, device),
        options.dilation);
  }
  if (groups == 1) return convolve_group(table, windows, weight, bias, options.dilation);
  Values parts;
  for (int64_t group = 0; group < groups; ++group) {
    const auto own = [&](const Tensor& x) { return narrow(x, 0, group * outputs, outputs); };
    parts.push_back(convolve_group(narrow(table, 1, group * inputs, inputs), windows, own(weight),
                                   bias ? std::optional(own(*bias)) : std::nullopt,
                                   options.dilation)
                        .value());
  }
  const Attribute last[] = {{"dim", windows.dim() - 1}};
  return Array(jagged::apply(kCat, parts, last)[0]);
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv1dOptions& options) {
  if (x.dim() == 2) return squeeze(conv1d(unsqueeze(x, 0), weight, bias, options), 0);
  if (x.dim() != 3) fail(kConvName, "the input must be [B, C, L] or [C, L], not {}", x);
  check_convolution(x, x.size(1), weight, bias, options);
  const SymInt length = x.size(2);
  const SymInt outputs = sym_max((length + growth(weight, options) - 1) / options.stride + 1, 0);
  const auto counted = [&](const SymInt& end) { return arange(end, DType::int64, x.device()); };
  const Array windows = windows_of(view(counted(outputs), {1, outputs, 1}), Array(length),
                                   view(counted(x.size(0)), {x.size(0), 1, 1}) * length, options);
  const Tensor table = flatten(transpose(x, 1, 2), 0, 1);
  return transpose(convolve(table, windows, weight, bias, options).dense(), 1, 2);
}

JaggedTensor conv1d(const JaggedTensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                    const Conv1dOptions& options) {
  if (x.dim() != 3) fail(kConvName, "the input must be [B, C, j] or [B, j, C], not {}", x);
  if (x.ragged_dim() == 2)
    return transpose(conv1d(transpose(x, 1, 2), weight, bias, options), 1, 2);
  check_convolution(x, x.size(2), weight, bias, options);
  const JaggedTensor packed = contiguous(x);
  const SymInt change = growth(weight, options);
  const JaggedTensor positions =
      options.stride == 1 && change == 0
          ? position_ids(packed)
          : position_ids(Ragged::from_lengths(maximum(
                             floor_divide(x.lengths() + (change - 1), options.stride) + 1, 0)),
                         {.device = x.device()});
  const Shape per_sequence = {x.size(0), 1, 1};
  const Array windows =
      windows_of(unsqueeze(positions, 2), view(to(x.lengths(), x.device()), per_sequence),
                 view(packed_starts(x), per_sequence), options);
  return convolve(packed.values(), windows, weight, bias, options).jagged();
}

}  // namespace jagged
