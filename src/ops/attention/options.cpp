#include "src/ops/attention/options.h"

#include <algorithm>
#include <cmath>

#include "jagged/copy.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/attention/heads.h"
#include "src/ops/nested/levels.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

// The kernels compute in float32, and multiply by these and by their inverses.
constexpr double kLargestFactor = 1e30;

Call options_of(const Call& call) {
  return {call.name, call.inputs.last(kOptionInputs), call.attributes};
}

// As the primitive takes it, which rejects whatever this leaves alone.
Value as_float32(const std::optional<Tensor>& x, int64_t rank) {
  if (!x || !is_floating_point(x->dtype()) || x->dim() != rank) return optional_value(x);
  return contiguous(to(*x, DType::float32));
}

void check_numbers(const Call& options) {
  for (const size_t side : {kWindowLeft, kWindowRight}) {
    if (options.has(side) && options.size(side) < 0) {
      fail(options.name, "the window's side {} is negative; leave an unbounded side unset",
           options.size(side));
    }
  }
  if (const Choice& alignment = options.attribute<Choice>("alignment"); alignment.name.empty()) {
    fail(options.name, "{} is not an Alignment", alignment.index);
  }
  const auto scale = options.attribute<std::optional<double>>("scale");
  if (scale && !(std::abs(*scale) <= kLargestFactor)) {
    fail(options.name, "scale = {} is not a number between -1e30 and 1e30", *scale);
  }
  const auto softcap = options.attribute<std::optional<double>>("softcap");
  if (softcap && !(*softcap >= 1 / kLargestFactor && *softcap <= kLargestFactor)) {
    fail(options.name, "softcap = {} is not between 1e-30 and 1e30; leave it unset for none",
         *softcap);
  }
}

void check_per_head(std::string_view operation, std::string_view what, const Tensor& x,
                    const SymInt& heads) {
  check_computable(operation, x, DType::float32);
  if (x.dtype() != DType::float32 || x.sizes() != Shape{heads}) {
    fail(operation, "{} must be {} floats, one per query head, not {}", what, heads, x);
  }
}

void check_key_ranges(std::string_view operation, const JaggedTensor& ranges,
                      const JaggedTensor& query) {
  check_computable(operation, ranges, DType::int32);
  if (!kernels::IndexDTypes::contains(ranges.dtype()) || ranges.dim() != 4 ||
      ranges.ragged_dim() != 1 || ranges.size(3) != 2) {
    fail(operation, "key_ranges must be [B, j, R, 2] of i32 or i64, not {}", ranges);
  }
  check_same_lengths(operation, query, ranges);
}

void check_relative_bias(std::string_view operation, const Tensor& table, const SymInt& heads) {
  check_computable(operation, table, DType::float32);
  if (table.dtype() != DType::float32 || table.dim() != 2 || table.size(0) != heads ||
      table.size(1) % 2 == 0) {
    fail(operation,
         "relative_bias must be floats [{}, 2n - 1], with a row for each query head and offset 0 "
         "in the middle, not {}",
         heads, table);
  }
}

// The launch compares the rows' lengths with the keys'.
void check_pair_bias(std::string_view operation, const JaggedTensor& rows, const Ragged& queries,
                     const JaggedTensor& query) {
  check_computable(operation, rows, DType::float32);
  if (!is_floating_point(rows.dtype()) || rows.dim() != 3 || rows.ragged_dim() != 1 ||
      !broadcasts_to(rows.size(2), head_count(query))) {
    fail(operation, "bias must be floats [B, j_q, j_k, {} or 1], but its rows are {}",
         head_count(query), rows);
  }
  if (queries.batch_size() != query.size(0) || queries.nested_int() != query.nested_int() ||
      queries.num_tokens() != rows.size(0)) {
    fail(operation,
         "bias must have a row for each token of query {}, but its first level is [{}, {}]", query,
         queries.batch_size(), SymInt(queries.nested_int()));
  }
}

kernels::PairBias pair_bias(const JaggedTensor& rows, const kernels::Lengths& query_lengths) {
  kernels::PairBias bias{tokens(rows), lengths_of(rows), query_lengths.packed_offsets};
  if (rows.size(2) == 1) bias.values.rows.strides[1] = 0;
  return bias;
}

}  // namespace

void list_option_inputs(std::string_view operation, const AttentionOptions& options,
                        std::span<Value, kOptionInputs> inputs) {
  inputs[kWindowLeft] = optional_value(options.window.left);
  inputs[kWindowRight] = optional_value(options.window.right);
  inputs[kSlopes] = as_float32(options.alibi_slopes, 1);
  inputs[kSinks] = as_float32(options.sinks, 1);
  inputs[kKeyRanges] = optional_value(options.key_ranges);
  inputs[kRelativeBias] = as_float32(options.relative_bias, 2);
  if (!options.bias) return;
  if (options.bias->depth() != 2 || options.bias->dim() != 4) {
    fail(operation, "bias must be [B, j_q, j_k, H or 1], not {}", *options.bias);
  }
  inputs[kPairBias] = options.bias->innermost();
  inputs[kPairBiasQueries] = options.bias->ragged();
}

void check_attention_options(const Call& call) {
  const JaggedTensor& query = call.jagged(0);
  const SymInt heads = head_count(query);
  const Call options = options_of(call);
  check_numbers(options);
  if (options.has(kSlopes))
    check_per_head(call.name, "alibi_slopes", options.tensor(kSlopes), heads);
  if (options.has(kSinks)) {
    if (weighting_of(call) != kernels::Weighting::softmax) {
      fail(call.name, "sinks belong to a softmax, and there is none; leave them unset");
    }
    check_per_head(call.name, "sinks", options.tensor(kSinks), heads);
  }
  if (options.has(kKeyRanges)) check_key_ranges(call.name, options.jagged(kKeyRanges), query);
  if (options.has(kRelativeBias))
    check_relative_bias(call.name, options.tensor(kRelativeBias), heads);
  if (options.has(kPairBias)) {
    check_pair_bias(call.name, options.jagged(kPairBias), options.ragged(kPairBiasQueries), query);
  }
}

kernels::Weighting weighting_of(const Call& call) {
  return call.name == kPointwiseAttention.name ? kernels::Weighting::silu
                                               : kernels::Weighting::softmax;
}

kernels::Visibility visibility_of(const Call& call) {
  const Call options = options_of(call);
  const auto window = [&](size_t side) {
    return options.has(side) ? std::min(estimate(options.size(side)), kernels::kUnbounded)
                             : kernels::kUnbounded;
  };
  return {.left = window(kWindowLeft),
          .right = options.attribute<bool>("causal") ? 0 : window(kWindowRight),
          .alignment = static_cast<Alignment>(options.attribute<Choice>("alignment").index)};
}

kernels::AttentionVariant variant_of(const Call& call, const kernels::Lengths& query_lengths) {
  const Call options = options_of(call);
  const auto floats = [&](size_t input) {
    return options.has(input) ? options.tensor(input).data<float>() : nullptr;
  };
  const double default_scale = 1 / std::sqrt(static_cast<double>(call.jagged(0).size(3).value()));
  kernels::AttentionVariant variant{
      .scale = options.attribute<std::optional<double>>("scale").value_or(default_scale),
      .softcap = options.attribute<std::optional<double>>("softcap").value_or(0),
      .alibi_slopes = floats(kSlopes),
      .visibility = visibility_of(call),
      .weighting = weighting_of(call),
      .sinks = floats(kSinks)};
  if (options.has(kRelativeBias)) {
    variant.relative_bias = {floats(kRelativeBias),
                             options.tensor(kRelativeBias).size(1).value() / 2};
  }
  if (options.has(kPairBias)) variant.bias = pair_bias(options.jagged(kPairBias), query_lengths);
  if (options.has(kKeyRanges)) variant.key_ranges = {tokens(options.jagged(kKeyRanges))};
  return variant;
}

}  // namespace jagged
