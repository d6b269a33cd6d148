// Scores without padding, and their products with values. An Op takes scores as their innermost
// batch, [query tokens, j_k, H], and all lengths on the host.

#include "jagged/nested.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/ops/batching/pairwise_lengths.h"
#include "src/ops/linear/product.h"
#include "src/ops/nested/levels.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

using PairwiseResult = kernels::PairwiseArgs::Result;

bool has_tokens_first(const JaggedTensor& x) {
  return x.ragged_dim() == 1 && (x.dim() == 3 || x.dim() == 4);
}

void launch_pairwise(PairwiseResult result, const JaggedTensor& scores, const JaggedTensor& queries,
                     const JaggedTensor& keys, Context::Impl& context) {
  context.launch(kernels::PairwiseArgs{result, lengths_of(queries), lengths_of(keys),
                                       tokens(queries), tokens(keys), tokens(scores)});
}

Types scores_type(const Call& call) {
  const JaggedTensor& q = call.jagged(0);
  const Ragged& pairs = call.ragged(2);
  Shape sizes = with_size(q.values().sizes(), 0, pairs.num_tokens());
  sizes.pop_back();
  return {JaggedType{{q.dtype(), std::move(sizes)}, pairs.packed()}};
}

void launch_scores(const Call& call, const Values& results, Context::Impl& context) {
  const auto& scores = std::get<JaggedTensor>(results[0]);
  if (scores.numel() == 0) return;
  launch_pairwise(PairwiseResult::scores, scores, call.jagged(0), call.jagged(1), context);
}

enum : uint8_t { kScores, kSummed, kSumLengths };

Types weighted_type(const Call& call) {
  const Ragged& lengths = call.ragged(kSumLengths);
  const Shape sizes = with_size(call.jagged(kSummed).values().sizes(), 0, lengths.num_tokens());
  return {JaggedType{{call.jagged(kScores).dtype(), sizes}, lengths.packed()}};
}

void launch_weighted(const Call& call, const Values& results, Context::Impl& context) {
  const auto& sums = std::get<JaggedTensor>(results[0]);
  if (sums.numel() == 0) return;
  const JaggedTensor scores(Operand(call.inputs[kScores]).packed_values(),
                            call.jagged(kScores).ragged().packed());
  if (call.attribute<bool>("over_queries")) {
    launch_pairwise(PairwiseResult::keys, scores, call.jagged(kSummed), sums, context);
  } else {
    launch_pairwise(PairwiseResult::queries, scores, sums, call.jagged(kSummed), context);
  }
}

double weighted_flops(const Call& call, const Types& /*types*/) {
  return 2 * static_cast<double>(estimate(call.jagged(kScores).numel())) *
         static_cast<double>(estimate(call.jagged(kSummed).size(-1)));
}

JaggedTensor pairwise_scores(const JaggedTensor& q, const JaggedTensor& k, const Ragged& pairs) {
  return apply<JaggedTensor>(kPairwise, {q, k, pairs});
}

// The sums of x, weighted by the scores: over the keys for each query, or the other way round.
JaggedTensor weighted_sums(const JaggedTensor& scores, const JaggedTensor& x, const Ragged& lengths,
                           bool over_queries) {
  return apply<JaggedTensor>(kWeightedSums,
                             {with_host_lengths(scores), with_host_lengths(x), lengths},
                             {{"over_queries", over_queries}});
}

void scores_gradient(Backward& backward) {
  const JaggedTensor& q = backward.call.jagged(0);
  const JaggedTensor& k = backward.call.jagged(1);
  const JaggedTensor g = backward.cotangent().jagged();
  backward.give(0, [&] { return weighted_sums(g, k, q.ragged(), false); });
  backward.give(1, [&] { return weighted_sums(wide_enough(g, k.dtype()), q, k.ragged(), true); });
}

void weighted_gradient(Backward& backward) {
  const JaggedTensor& scores = backward.call.jagged(kScores);
  const JaggedTensor& x = backward.call.jagged(kSummed);
  const JaggedTensor g = with_host_lengths(backward.cotangent().jagged());
  const bool over_queries = backward.call.attribute<bool>("over_queries");
  backward.give(kScores, [&] {
    return over_queries ? pairwise_scores(wide_enough(x, g.dtype()), g, scores.ragged())
                        : pairwise_scores(g, x, scores.ragged());
  });
  backward.give(kSummed, [&] {
    return weighted_sums(wide_enough(scores, x.dtype()), g, x.ragged(), !over_queries);
  });
}

}  // namespace

constexpr Op kPairwise = {
    .name = "pairwise_matmul",
    .inputs = {in::batch("q"), in::batch("k"), in::ragged("pairs")},
    .effects = Effects::none,
    .shape_rule = scores_type,
    .launch = launch_scores,
    .gradient = scores_gradient,
    .flops = product_flops,
};

constexpr Op kWeightedSums = {
    .name = "matmul.scores",
    .inputs = {in::batch("scores"), in::batch("x"), in::ragged("lengths")},
    .attributes = {attr<bool>("over_queries")},
    .effects = Effects::none,
    .shape_rule = weighted_type,
    .launch = launch_weighted,
    .gradient = weighted_gradient,
    .flops = weighted_flops,
};

NestedTensor pairwise_matmul(const JaggedTensor& q, const JaggedTensor& k) {
  const std::string_view name = kPairwise.name;
  const Checks checks(name);
  check_floating(name, "q", Operand(q));
  check_floating(name, "k", Operand(k));
  if (!has_tokens_first(q) || !has_tokens_first(k) || q.dim() != k.dim() ||
      q.size(0) != k.size(0) || q.size(2) != k.size(2) || q.size(-1) != k.size(-1)) {
    fail(name, "q and k must be [B, j_q, H, D] and [B, j_k, H, D], or both lack H, not {} and {}",
         q, k);
  }
  const Ragged pairs = pairwise_lengths(q.ragged(), k.ragged());
  return nest({as_group(q.ragged())},
              pairwise_scores(with_host_lengths(q), with_host_lengths(k), pairs));
}

JaggedTensor matmul(const NestedTensor& scores, const JaggedTensor& v) {
  const std::string_view name = kWeightedSums.public_name();
  const Checks checks(name);
  if (scores.depth() != 2 || !has_tokens_first(v) || scores.dim() != v.dim() ||
      scores.size(0) != v.size(0) || (v.dim() == 4 && scores.size(3) != v.size(2))) {
    fail(
        name,
        "scores and values must be [B, j_q, j_k, H] and [B, j_k, H, D], or both lack H, not {} and "
        "{}",
        scores, v);
  }
  check_floating(name, "the scores", Operand(scores.innermost()));
  check_floating(name, "the values", Operand(v));
  if (pairwise_lengths(scores.ragged(), v.ragged()).nested_int() !=
      scores.innermost().nested_int()) {
    fail(name, "each query of {} needs one score for each token of its sequence of {}", scores, v);
  }
  return weighted_sums(scores.innermost(), v, scores.ragged(), false);
}

}  // namespace jagged
