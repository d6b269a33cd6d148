#include "src/ops/batching/pairwise_lengths.h"

#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/ops/batching/offsets_rule.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

Types pairwise_lengths_type(const Call& call) {
  const Ragged& queries = call.ragged(0);
  if (call.ragged(1).batch_size() != queries.batch_size()) {
    fail(call.name, "there are {} sequences of queries, but {} of keys", queries.batch_size(),
         call.ragged(1).batch_size());
  }
  return {
      RaggedType{.batch_size = queries.num_tokens(), .device = Device::cpu(), .is_packed = true}};
}

Values build_pairwise_lengths(const Call& call, const Types& /*types*/) {
  const std::vector<int64_t>& queries = host_lengths(call.ragged(0));
  const std::vector<int64_t>& keys = host_lengths(call.ragged(1));
  std::vector<int64_t> lengths;
  lengths.reserve(call.ragged(0).num_tokens().value());
  for (size_t i = 0; i < queries.size(); ++i) lengths.insert(lengths.end(), queries[i], keys[i]);
  return {build_ragged(call, {.formula = kernels::FromLists{{}, {lengths.data()}},
                              .count = std::ssize(lengths),
                              .packed = true})};
}

}  // namespace

constexpr Op kPairwiseLengths = {
    .name = "pairwise_lengths",
    .inputs = {in::ragged("queries"), in::ragged("keys")},
    .effects = Effects::none,
    .shape_rule = pairwise_lengths_type,
    .try_view = build_pairwise_lengths,
};

Ragged pairwise_lengths(const Ragged& queries, const Ragged& keys) {
  return apply<Ragged>(kPairwiseLengths, {on_host(queries.packed()), on_host(keys.packed())});
}

}  // namespace jagged
