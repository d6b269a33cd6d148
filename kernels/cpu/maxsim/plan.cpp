#include "kernels/cpu/maxsim/plan.h"

#include <algorithm>

#include "kernels/interface/scratch.h"

namespace jagged::kernels::cpu {
namespace {

// Less than this is done sooner than another thread wakes.
constexpr double kMinMultiplyAdds = 1 << 21;
constexpr int64_t kTasksPerThread = 32;
// A task transposes its queries, which takes as long as a few document tokens do.
constexpr int64_t kMinDocumentTokens = 256;

// Empty sequences count as work too.
int64_t weight_of(const Lengths& batch) { return batch.total() + batch.count; }

// Share `index` of `shares`, which have about as many tokens each.
Span share_of(const Lengths& batch, int64_t index, int64_t shares) {
  const int64_t each = weight_of(batch) / shares + 1;
  const auto sequence_from = [&](int64_t weight) {
    const int64_t* offsets = batch.packed_offsets;
    return std::partition_point(
               offsets, offsets + batch.count,
               [&](const int64_t& offset) { return offset + (&offset - offsets) < weight; }) -
           offsets;
  };
  return {sequence_from(index * each), sequence_from((index + 1) * each)};
}

int64_t wanted_tasks(const MaxSimPairs& pairs, int threads) {
  if (threads == 1) return 1;
  const Lengths& queries = pairs.queries.lengths;
  const int64_t query_tokens =
      weight_of(queries) / (pairs.groups != nullptr ? std::max<int64_t>(queries.count, 1) : 1);
  // However few the query tokens, a whole vector of them is multiplied.
  const double work = static_cast<double>(std::max<int64_t>(query_tokens, 8)) *
                      static_cast<double>(weight_of(pairs.documents.lengths)) *
                      static_cast<double>(pairs.depth() + 1);
  return static_cast<int64_t>(std::clamp<double>(work / kMinMultiplyAdds, 1,
                                                 static_cast<double>(threads * kTasksPerThread)));
}

}  // namespace

void run_maxsim_tasks(const MaxSimPairs& pairs, Owned owned, Resources& resources,
                      const RunMaxSimTask& run) {
  const Lengths& queries = pairs.queries.lengths;
  const Lengths& documents = pairs.documents.lengths;
  const bool is_grouped = pairs.groups != nullptr;
  const int64_t wanted = wanted_tasks(pairs, resources.threads());
  // Documents are cut first, since they are the many, and each is then read by one thread.
  const int64_t document_shares =
      owned == Owned::queries
          ? 1
          : std::clamp<int64_t>(weight_of(documents) / kMinDocumentTokens, 1,
                                std::clamp<int64_t>(documents.count, 1, wanted));
  const int64_t query_shares =
      owned == Owned::documents
          ? 1
          : std::clamp<int64_t>(is_grouped ? queries.count : weight_of(queries) / 32, 1,
                                wanted / document_shares);
  const int64_t tasks = document_shares * query_shares;

  const MaxSimWorkspace layout(pairs.depth());
  const Scratch scratch(resources, std::min<int64_t>(tasks, resources.threads()) * layout.floats() *
                                       int64_t{sizeof(float)});
  resources.parallel_for(tasks, [&](int64_t task, int worker) {
    MaxSimWorkspace workspace = layout;
    workspace.memory = scratch.as<float>() + worker * layout.floats();
    Span own_queries = share_of(queries, task % query_shares, query_shares);
    const Span own_documents = share_of(documents, task / query_shares, document_shares);
    if (!is_grouped) return run({own_queries, own_documents}, workspace);
    if (owned != Owned::queries) {
      if (own_documents.empty()) return;
      own_queries = own_queries.within({pairs.queries_of(own_documents.begin).begin,
                                        pairs.queries_of(own_documents.end - 1).end});
    }
    for (int64_t query = own_queries.begin; query < own_queries.end; ++query) {
      run({{query, query + 1}, pairs.documents_of(query).within(own_documents)}, workspace);
    }
  });
}

}  // namespace jagged::kernels::cpu
