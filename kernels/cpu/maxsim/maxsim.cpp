#include "kernels/interface/linear/maxsim.h"

#include <algorithm>

#include "kernels/cpu/maxsim/plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/maxsim/maxsim.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/maxsim/matches-inl.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {
namespace {

void add_scaled_row(float factor, const Matrix& x, int64_t row, int64_t size, float* sums) {
  visit_float_dtype(x.dtype, [&]<class T>(T) JAGGED_INLINE {
    const T* from = reinterpret_cast<const T*>(x.data) + row * x.row_stride;
    for (int64_t i = 0; i < size; i += kLanes) {
      const Vec term = load_some(from + i * x.column_stride, x.column_stride, size - i);
      const Vec sum = hn::MulAdd(term, splat(factor), load_some(sums + i, 1, size - i));
      store_some(sum, sums + i, 1, size - i);
    }
  });
}

}  // namespace

void score_pairs(const MaxSimArgs& args, const MaxSimTask& task, const MaxSimWorkspace& workspace) {
  const MaxSimPairs& pairs = args.pairs;
  for (int64_t query = task.queries.begin; query < task.queries.end; ++query) {
    std::fill_n(args.scores + pairs.index(query, task.documents.begin), task.documents.size(), 0);
  }
  const auto add = [&](const TokenBlocks::Part& query, int64_t document, const Matches& matches) {
    // One by one, so that neither the query's lanes nor its parts change a bit.
    float& score = args.scores[pairs.index(query.sequence, document)];
    float sum = score;
    for (int64_t i = 0; i < query.size; ++i) sum += matches.products[query.position + i];
    score = sum;
  };
  find_matches<false>(pairs, task, workspace, add);
}

void sum_gradient(const MaxSimBackwardArgs& args, const MaxSimTask& task,
                  const MaxSimWorkspace& workspace) {
  const MaxSimPairs& pairs = args.pairs;
  const Span owned = args.of_queries ? task.queries : task.documents;
  std::fill(args.gradient_row(owned.begin, 0), args.gradient_row(owned.end, 0), 0);
  const auto add = [&](const TokenBlocks::Part& query, int64_t document, const Matches& matches) {
    if (pairs.documents.length(document) == 0) return;
    const float cotangent = args.cotangents[pairs.index(query.sequence, document)];
    const Matrix other =
        args.of_queries ? pairs.documents.matrix(document) : pairs.queries.matrix(query.sequence);
    for (int64_t i = 0; i < query.size; ++i) {
      const int64_t token = query.token + i;
      const int64_t match = matches.tokens[query.position + i];
      add_scaled_row(cotangent, other, args.of_queries ? match : token, pairs.depth(),
                     args.of_queries ? args.gradient_row(query.sequence, token)
                                     : args.gradient_row(document, match));
    }
  };
  find_matches<true>(pairs, task, workspace, add);
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jagged::kernels::cpu {

HWY_EXPORT(score_pairs);
HWY_EXPORT(sum_gradient);

void maxsim(const MaxSimArgs& args, Resources& resources) {
  run_maxsim_tasks(args.pairs, Owned::pairs, resources,
                   [&](const MaxSimTask& task, const MaxSimWorkspace& workspace) {
                     HWY_DYNAMIC_DISPATCH(score_pairs)(args, task, workspace);
                   });
}

void maxsim_backward(const MaxSimBackwardArgs& args, Resources& resources) {
  run_maxsim_tasks(args.pairs, args.of_queries ? Owned::queries : Owned::documents, resources,
                   [&](const MaxSimTask& task, const MaxSimWorkspace& workspace) {
                     HWY_DYNAMIC_DISPATCH(sum_gradient)(args, task, workspace);
                   });
}

}  // namespace jagged::kernels::cpu
#endif
