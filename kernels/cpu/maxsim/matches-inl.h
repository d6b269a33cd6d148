// Finds each query token's match in each document. Query tokens lie across the lanes, so a maximum
// needs no horizontal step, and documents are read where they lie.
#if defined(JAGGED_CPU_MAXSIM_MATCHES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef JAGGED_CPU_MAXSIM_MATCHES_INL_H
#undef JAGGED_CPU_MAXSIM_MATCHES_INL_H
#else
#define JAGGED_CPU_MAXSIM_MATCHES_INL_H
#endif

#include <algorithm>
#include <limits>

#include "kernels/cpu/maxsim/plan.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/shuffle-inl.h"
#include "kernels/interface/interrupts.h"

HWY_BEFORE_NAMESPACE();
namespace jagged::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kDocumentRows = 6;
inline constexpr int kPanelVectors = kAccumulators / kDocumentRows;
inline constexpr int64_t kPanelTokens = kPanelVectors * kLanes;
static_assert(MaxSimWorkspace::kWidestPanel % kPanelTokens == 0);

inline constexpr float kNoProduct = -std::numeric_limits<float>::infinity();

// Those of a block of query tokens, in one document.
struct Matches {
  HWY_ALIGN float products[kMaxQueryTokens];
  int64_t tokens[kMaxQueryTokens];
};

HWY_NOINLINE inline Rows<const float> stage(const TokenBlocks& block, int64_t depth,
                                            const MaxSimWorkspace& workspace) {
  const Rows<float> staged{workspace.staged(), workspace.pitch};
  for (const TokenBlocks::Part& part : block.parts()) {
    const Matrix rows = block.rows(part);
    visit_float_dtype(rows.dtype, [&]<class T>(T) JAGGED_INLINE {
      for (int64_t i = 0; i < part.size; ++i) {
        read_row(reinterpret_cast<const T*>(rows.data) + i * rows.row_stride, rows.column_stride,
                 depth, staged[part.position + i]);
      }
    });
  }
  return staged;
}

HWY_INLINE Rows<const float> float_rows(const TokenBlocks& block, int64_t depth,
                                        const MaxSimWorkspace& workspace) {
  const Matrix first = block.rows(block.parts().front());
  if (first.dtype != DType::float32 || first.column_stride != 1 || block.has_holes()) {
    return stage(block, depth, workspace);
  }
  return {reinterpret_cast<const float*>(first.data), first.row_stride};
}

// [depth, kPanelTokens], from this token of the query block on.
HWY_INLINE Rows<float> panel_from(int64_t token, const MaxSimWorkspace& workspace) {
  const int64_t lane = token % kPanelTokens;
  return {workspace.panels() + (token - lane) * workspace.pitch + lane, kPanelTokens};
}

// Spare lanes repeat the last token.
inline void transpose_to_panels(const TokenBlocks& queries, int64_t depth,
                                const MaxSimWorkspace& workspace) {
  const Rows<const float> rows = stage(queries, depth, workspace);
  for (int64_t first = 0; first < queries.size(); first += kLanes) {
    const float* sources[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) sources[i] = rows[std::min(first + i, queries.size() - 1)];
    transpose_scaled(sources, 0, depth, splat(1), panel_from(first, workspace));
  }
}

// Asks for the next block of documents evenly, over all the steps of this one's products.
struct Prefetcher {
  uintptr_t address;
  int64_t step;
};

template <int kVectors>
HWY_NOINLINE void multiply_panel(Rows<const float> documents, int64_t rows, const float* panel,
                                 int64_t depth, Rows<float> products, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  const auto prefetch_step = [&]() JAGGED_INLINE {
    prefetch_into_l2(ahead.address);
    ahead.address += ahead.step;
  };
  in_steps<kDocumentRows>(rows, [&](int64_t first, auto count) JAGGED_INLINE {
    Tile<count(), kVectors> tile(documents[first], documents.pitch, 1,
                                 Rows<const float>{panel, kPanelTokens}, depth, prefetch_step);
    tile.for_each([&](int m, int v, Vec sum)
                      JAGGED_INLINE { store(sum, products[first + m] + v * kLanes); });
  });
  prefetcher = ahead;
}

// Gives [document tokens, query tokens].
inline Rows<const float> multiply_blocks(const TokenBlocks& documents, int64_t query_tokens,
                                         int64_t depth, const MaxSimWorkspace& workspace) {
  const Rows<const float> rows = float_rows(documents, depth, workspace);
  const Rows<float> products{workspace.products(), whole_vectors(query_tokens)};
  const Matrix next = documents.next_rows();
  const int64_t steps = std::max<int64_t>(depth, 1) * ((query_tokens - 1) / kPanelTokens + 1);
  const int64_t tile_bytes = kDocumentRows * next.row_stride * element_size(next.dtype);
  Prefetcher ahead{address_of(next.data), (tile_bytes + steps - 1) / steps};
  for (int64_t first = 0; first < query_tokens; first += kPanelTokens) {
    const int64_t vectors = (products.pitch - first) / kLanes;
    with_constant<kPanelVectors>(vectors, [&](auto count) JAGGED_INLINE {
      multiply_panel<count()>(rows, documents.size(), panel_from(first, workspace).data, depth,
                              products.from(0, first), ahead);
    });
  }
  return products;
}

// Takes in the products with one part of a document, but not which tokens gave them.
inline void raise_products(Rows<const float> products, const TokenBlocks::Part& part,
                           Matches& matches) {
  constexpr int kSideBySide = 4;
  in_steps<kSideBySide>(products.pitch / kLanes, [&](int64_t first, auto count) JAGGED_INLINE {
    constexpr int kCount = decltype(count)::value;
    float* so_far = matches.products + first * kLanes;
    Vec best[kCount];
    // What Max makes of NaN differs among instruction sets. A true mask is a NaN itself.
    Vec nans[kCount];
    unrolled<kCount>([&](int v) JAGGED_INLINE {
      best[v] = part.token == 0 ? splat(kNoProduct) : load(so_far + v * kLanes);
      nans[v] = hn::VecFromMask(kFloats, hn::IsNaN(best[v]));
    });
    for (int64_t row = part.position; row < part.position + part.size; ++row) {
      unrolled<kCount>([&](int v) JAGGED_INLINE {
        const Vec x = load(products[row] + (first + v) * kLanes);
        best[v] = hn::Max(best[v], x);
        nans[v] = hn::Or(nans[v], hn::VecFromMask(kFloats, hn::IsNaN(x)));
      });
    }
    unrolled<kCount>([&](int v)
                         JAGGED_INLINE { store(hn::Or(best[v], nans[v]), so_far + v * kLanes); });
  });
}

// The same, with the tokens.
inline void raise_matches(Rows<const float> products, const TokenBlocks::Part& part,
                          Matches& matches) {
  for (int64_t first = 0; first < products.pitch; first += kLanes) {
    Vec best = part.token == 0 ? splat(kNoProduct) : load(matches.products + first);
    // Rows of the part, which floats count exactly; negative if an earlier part's is better.
    Vec best_rows = splat(part.token == 0 ? 0 : -1);
    for (int64_t row = 0; row < part.size; ++row) {
      const Vec x = load(products[part.position + row] + first);
      const auto is_better = hn::AndNot(hn::IsNaN(best), hn::Or(hn::Gt(x, best), hn::IsNaN(x)));
      best = hn::IfThenElse(is_better, x, best);
      best_rows = hn::IfThenElse(is_better, splat(static_cast<float>(row)), best_rows);
    }
    store(best, matches.products + first);
    float rows[kLanes];
    store(best_rows, rows);
    for (int64_t i = 0; i < kLanes; ++i) {
      if (rows[i] >= 0) matches.tokens[first + i] = part.token + static_cast<int64_t>(rows[i]);
    }
  }
}

// Calls use(part of a query, document, matches). Each query's parts come in order for a document,
// and the documents in order for a part.
template <bool kWithTokens, class Use>
void find_matches(const MaxSimPairs& pairs, const MaxSimTask& task,
                  const MaxSimWorkspace& workspace, const Use& use) {
  if (task.documents.empty()) return;
  const int64_t depth = pairs.depth();
  Matches matches;
  for (TokenBlocks queries(pairs.queries, task.queries, workspace.query_tokens); queries.next();) {
    if (queries.size() == 0) continue;
    transpose_to_panels(queries, depth, workspace);
    for (TokenBlocks documents(pairs.documents, task.documents, kMaxDocumentTokens);
         documents.next();) {
      check_for_interrupt();
      const Rows<const float> products =
          multiply_blocks(documents, queries.size(), depth, workspace);
      for (const TokenBlocks::Part& document : documents.parts()) {
        (kWithTokens ? raise_matches : raise_products)(products, document, matches);
        if (!document.is_last) continue;
        for (const TokenBlocks::Part& query : queries.parts()) {
          use(query, document.sequence, matches);
        }
      }
    }
  }
}

}  // namespace jagged::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
