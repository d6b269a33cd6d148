#pragma once

#include <cstdint>

#include "kernels/interface/arithmetic.h"
#include "kernels/interface/kernel.h"
#include "kernels/interface/linear/matmul.h"
#include "kernels/interface/strided.h"

// Late interaction. A query token's match is the document token whose product with it is largest:
// the first of equals, or the first NaN. A pair's score is the sum of those products.
namespace jagged::kernels {

// A batch [B, j, D] of any float dtype.
struct TokenVectors {
  Lengths lengths;
  Tokens tokens;

  constexpr int64_t count() const { return lengths.count; }
  constexpr int64_t length(int64_t sequence) const { return lengths.lengths[sequence]; }
  constexpr Matrix matrix(int64_t sequence) const {
    return matrix_of(tokens.rows).moved_by(tokens.offset(sequence, 0));
  }
};

// The queries, the documents, and which of them meet.
struct MaxSimPairs {
  TokenVectors queries;
  TokenVectors documents;
  // Query i has documents groups[i] to groups[i + 1]. If it is null, each query has them all.
  const int64_t* groups = nullptr;

  constexpr int64_t depth() const { return queries.tokens.rows.sizes[1]; }
  constexpr int64_t count() const {
    return groups != nullptr ? documents.count() : queries.count() * documents.count();
  }
  // Where a pair's score is.
  constexpr int64_t index(int64_t query, int64_t document) const {
    return groups != nullptr ? document : query * documents.count() + document;
  }

  constexpr Span documents_of(int64_t query) const {
    return groups != nullptr ? Span{groups[query], groups[query + 1]} : Span{0, documents.count()};
  }
  constexpr Span queries_of(int64_t document) const {
    if (groups == nullptr) return {0, queries.count()};
    const int64_t query = sequence_of(groups, document, 0, queries.count() - 1);
    return {query, query + 1};
  }
};

struct MaxSimArgs {
  MaxSimPairs pairs;
  float* scores = nullptr;
};
JAGGED_DECLARE_KERNEL(maxsim, MaxSimArgs);

// The gradient of one operand. It finds the matches again, so that nothing need be saved.
struct MaxSimBackwardArgs {
  MaxSimPairs pairs;
  // One for each score.
  const float* cotangents = nullptr;
  // Or else of the documents.
  bool of_queries = true;
  // [tokens, D], packed and row-major.
  float* gradient = nullptr;

  constexpr const TokenVectors& operand() const {
    return of_queries ? pairs.queries : pairs.documents;
  }
  constexpr float* gradient_row(int64_t sequence, int64_t token) const {
    return gradient + (operand().lengths.packed_offsets[sequence] + token) * pairs.depth();
  }
};
JAGGED_DECLARE_KERNEL(maxsim_backward, MaxSimBackwardArgs);

}  // namespace jagged::kernels
