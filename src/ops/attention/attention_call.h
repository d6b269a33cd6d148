#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "jagged/attention.h"
#include "kernels/interface/attention/attention.h"
#include "src/ir/op.h"
#include "src/ops/attention/options.h"

// What all forms of attention share. The first input of each is the query, and the last are the
// options.
namespace jagged {

inline constexpr std::string_view kAttentionName = "scaled_dot_product_attention";

// Keys or values, as attention's checks need them.
struct HeadsOf {
  const Value& tensor;
  SymInt heads;
  SymInt size;
};

// The output's type, and the log-sum-exp's if the call asks for it. Throws unless the query and the
// options suit these keys and values.
Types checked_attention_types(const Call& call, const HeadsOf& key, const HeadsOf& value);

// Whether this run of a shape rule leads to a launch on a GPU. There, a program runs it each time.
bool is_launching_on_gpu(const Call& call);

// The GPU's kernels count within a sequence in 32 bits.
void check_gpu_limit(const Call& call, std::string_view what, int64_t longest,
                     int64_t rows_per_token = 1);

// All but the keys and values, their lengths and the plans.
kernels::AttentionArgs attention_args(const Call& call, const Values& results);

// Throws for bad ranges, or a bias of other keys. On a GPU the kernels see to that.
void check_variant_on_host(const Call& call, const kernels::AttentionArgs& args);

// The example's lengths, or else `tokens` spread evenly.
std::vector<int64_t> estimated_lengths(const Ragged& ragged, const SymInt& tokens);

// Only the keys in a query's window count.
double attention_flops(const Call& call, const std::vector<int64_t>& key_lengths,
                       const SymInt& value_size);

// Applies any form. The output has the query's layout.
Values attend(const Op& op, std::initializer_list<Value> operands, const AttentionOptions& options,
              bool with_lse);

// For a call on contiguous keys. With a softmax, it needs the log-sum-exp.
void attention_gradient(Backward& backward);

}  // namespace jagged
