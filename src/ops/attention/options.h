#pragma once

#include <array>
#include <span>

#include "jagged/attention.h"
#include "kernels/interface/attention/variant.h"
#include "src/ir/op.h"

// The way of AttentionOptions into a call, and from there to the kernels.
namespace jagged {

enum : uint8_t {
  kWindowLeft,
  kWindowRight,
  kSlopes,
  kSinks,
  kKeyRanges,
  kRelativeBias,
  // The innermost batch, with a sequence for each query, and the level that groups those.
  kPairBias,
  kPairBiasQueries,
  kOptionInputs,
};
inline constexpr Parameters kAttentionOptionInputs = {
    in::size("window_left").optional(),    in::size("window_right").optional(),
    in::tensor("alibi_slopes").optional(), in::tensor("sinks").optional(),
    in::batch("key_ranges").optional(),    in::tensor("relative_bias").optional(),
    in::batch("bias").optional(),          in::ragged("bias_queries").optional()};
inline constexpr Parameters kAttentionSettings = {attr<std::optional<double>>("scale"),
                                                  attr<bool>("causal"), attr<Choice>("alignment"),
                                                  attr<std::optional<double>>("softcap")};

void list_option_inputs(std::string_view operation, const AttentionOptions& options,
                        std::span<Value, kOptionInputs> inputs);

// These take a call of any form of attention.

void check_attention_options(const Call& call);
kernels::Weighting weighting_of(const Call& call);
kernels::Visibility visibility_of(const Call& call);
// Within a launch.
kernels::AttentionVariant variant_of(const Call& call, const kernels::Lengths& query_lengths);

}  // namespace jagged
