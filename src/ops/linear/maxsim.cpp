#include "jagged/maxsim.h"

#include <algorithm>

#include "jagged/detail/backward.h"
#include "kernels/interface/linear/maxsim.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/shape.h"
#include "src/ops/gradient.h"
#include "src/ops/nested/levels.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

constexpr std::string_view kMaxSimName = "maxsim";

// The groups are the outer level of nested documents. Only the backward call has the last.
enum : uint8_t { kQueryVectors, kDocumentVectors, kDocumentGroups, kOfScores };

void check_token_vectors(const Call& call, size_t input, std::string_view what) {
  const JaggedTensor& x = call.jagged(input);
  check_floating(call.name, what, Operand(call.inputs[input]));
  if (x.dim() != 3 || x.ragged_dim() != 1) {
    fail(call.name, "{} must be [B, j, D], with one vector for each token, not {}", what, x);
  }
}

Types maxsim_type(const Call& call) {
  check_token_vectors(call, kQueryVectors, "the queries");
  check_token_vectors(call, kDocumentVectors, "the documents");
  const JaggedTensor& queries = call.jagged(kQueryVectors);
  const JaggedTensor& documents = call.jagged(kDocumentVectors);
  if (queries.size(2) != documents.size(2)) {
    fail(call.name, "the queries {} have {} features, but the documents {} have {}", queries,
         queries.size(2), documents, documents.size(2));
  }
  if (!call.has(kDocumentGroups)) {
    return {TensorType{DType::float32, {queries.size(0), documents.size(0)}}};
  }
  const Ragged& groups = call.ragged(kDocumentGroups);
  if (groups.batch_size() != queries.size(0)) {
    fail(call.name,
         "there are {} queries, but {} lists of documents; give each query one, or pass "
         "documents.innermost() to score every pair",
         queries.size(0), groups.batch_size());
  }
  if (groups.num_tokens() != documents.size(0)) {
    fail(call.name, "the lists hold {} documents, but {} has {}", groups.num_tokens(), documents,
         documents.size(0));
  }
  return {JaggedType{{DType::float32, {groups.num_tokens()}}, groups.packed()}};
}

kernels::MaxSimPairs pairs_of(const Call& call) {
  const JaggedTensor& queries = call.jagged(kQueryVectors);
  const JaggedTensor& documents = call.jagged(kDocumentVectors);
  kernels::MaxSimPairs pairs{.queries = {lengths_of(queries), tokens(queries)},
                             .documents = {lengths_of(documents), tokens(documents)}};
  if (call.has(kDocumentGroups)) {
    pairs.groups =
        lengths_of(call.ragged(kDocumentGroups), queries.device(), pairs.documents.count())
            .packed_offsets;
  }
  return pairs;
}

void launch_maxsim(const Call& call, const Values& results, Context::Impl& context) {
  context.launch(kernels::MaxSimArgs{pairs_of(call), values_of(results[0]).mutable_data<float>()});
}

// With groups, as if every query were of the mean length.
double maxsim_flops(const Call& call, const Types& /*types*/) {
  const auto number = [](const SymInt& size) { return static_cast<double>(estimate(size)); };
  const JaggedTensor& queries = call.jagged(kQueryVectors);
  const double all_pairs = 2 * number(packed_capacity(queries)) * number(queries.size(2)) *
                           number(packed_capacity(call.jagged(kDocumentVectors)));
  return call.has(kDocumentGroups) ? all_pairs / std::max(number(queries.size(0)), 1.0) : all_pairs;
}

// Only the rule below makes this call, from one that has been checked.
Types maxsim_backward_type(const Call& call) {
  const bool of_queries = call.attribute<bool>("of_queries");
  return {packed_type(call.jagged(of_queries ? kQueryVectors : kDocumentVectors), DType::float32)};
}

void launch_maxsim_backward(const Call& call, const Values& results, Context::Impl& context) {
  const Tensor cotangents = contiguous(Operand(call.inputs[kOfScores]).packed_values());
  context.launch(
      kernels::MaxSimBackwardArgs{.pairs = pairs_of(call),
                                  .cotangents = cotangents.data<float>(),
                                  .of_queries = call.attribute<bool>("of_queries"),
                                  .gradient = values_of(results[0]).mutable_data<float>()});
}

void maxsim_gradient(Backward& backward) {
  Values inputs(backward.call.inputs.begin(), backward.call.inputs.end());
  inputs.push_back(backward.cotangent().value());
  for (const size_t input : {kQueryVectors, kDocumentVectors}) {
    backward.give(input, [&] {
      return apply<JaggedTensor>(kMaxSimBackward, inputs, {{"of_queries", input == kQueryVectors}});
    });
  }
}

constexpr Parameters kMaxSimInputs = {in::batch("queries"), in::batch("documents"),
                                      in::ragged("groups").optional()};

}  // namespace

constexpr Op kMaxSim = {
    .name = kMaxSimName,
    .inputs = kMaxSimInputs,
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = maxsim_type,
    .launch = launch_maxsim,
    .gradient = maxsim_gradient,
    .flops = maxsim_flops,
};

constexpr Op kMaxSimBackward = {
    .name = "maxsim.backward",
    .inputs = kMaxSimInputs + Parameters{in::array("of_scores")},
    .attributes = {attr<bool>("of_queries")},
    .effects = Effects::none,
    .shape_rule = maxsim_backward_type,
    .launch = launch_maxsim_backward,
    .flops = maxsim_flops,
};

Tensor maxsim(const JaggedTensor& queries, const JaggedTensor& documents) {
  return apply<Tensor>(kMaxSim, {queries, documents, Value()});
}

JaggedTensor maxsim(const JaggedTensor& queries, const NestedTensor& documents) {
  if (documents.depth() != 2 || documents.dim() != 4) {
    fail(kMaxSimName, "each query's own documents must be [Q, j_documents, j_tokens, D], not {}",
         documents);
  }
  return apply<JaggedTensor>(kMaxSim, {queries, documents.innermost(), documents.ragged()});
}

Values detail::maxsim_gradients(const JaggedTensor& queries, const JaggedTensor& documents,
                                const std::optional<Ragged>& groups, const Value& of_scores,
                                std::array<bool, 2> wanted) {
  const Values inputs = {queries, documents, optional_value(groups)};
  const Call call{kMaxSimName, inputs, {}};
  // The backward kernel trusts its inputs, which here are the caller's.
  const Shape sizes = values_type(maxsim_type(call)[0]).sizes;
  const Tensor scores = expand(zeros({}, DType::float32, queries.device()), sizes);
  check_same_type(kMaxSimName, "the cotangent", of_scores,
                  groups ? Array(JaggedTensor(scores, groups->packed())) : Array(scores));
  Backward rule(kMaxSim, call, {}, {of_scores}, {wanted[0], wanted[1], false});
  maxsim_gradient(rule);
  return {rule.gradients()[kQueryVectors], rule.gradients()[kDocumentVectors]};
}

}  // namespace jagged
