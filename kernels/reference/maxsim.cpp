#include "kernels/interface/linear/maxsim.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/interface/dtypes/element.h"

namespace jagged::kernels::reference {
namespace {

// All the tokens of a batch, packed.
class WideVectors {
 public:
  WideVectors(const TokenVectors& x, int64_t depth)
      : offsets_(x.lengths.packed_offsets), depth_(depth) {
    for (int64_t sequence = 0; sequence < x.count(); ++sequence) {
      const Matrix rows = x.matrix(sequence);
      for (int64_t i = 0; i < x.length(sequence) * depth; ++i) {
        elements_.push_back(load_element<double>(rows.at(i / depth, i % depth), rows.dtype));
      }
    }
  }

  double* token(int64_t sequence, int64_t index) {
    return elements_.data() + (offsets_[sequence] + index) * depth_;
  }
  std::vector<double>& elements() { return elements_; }

 private:
  const int64_t* offsets_;
  int64_t depth_;
  std::vector<double> elements_;
};

struct Match {
  int64_t query;
  int64_t query_token;
  int64_t document;
  // In an empty document there is none.
  int64_t document_token = -1;
  double product = -std::numeric_limits<double>::infinity();
};

template <class Use>
void for_each_match(const MaxSimPairs& pairs, WideVectors& queries, WideVectors& documents,
                    const Use& use) {
  const int64_t depth = pairs.depth();
  for (int64_t query = 0; query < pairs.queries.count(); ++query) {
    const Span own = pairs.documents_of(query);
    for (int64_t document = own.begin; document < own.end; ++document) {
      for (int64_t i = 0; i < pairs.queries.length(query); ++i) {
        Match match{query, i, document};
        for (int64_t j = 0; j < pairs.documents.length(document); ++j) {
          const double* a = queries.token(query, i);
          const double* b = documents.token(document, j);
          double product = 0;
          for (int64_t k = 0; k < depth; ++k) product += a[k] * b[k];
          if (j > 0 && (product <= match.product || std::isnan(match.product))) continue;
          match.product = product;
          match.document_token = j;
        }
        use(match);
      }
    }
  }
}

}  // namespace

void maxsim(const MaxSimArgs& args, Resources& /*resources*/) {
  const MaxSimPairs& pairs = args.pairs;
  WideVectors queries(pairs.queries, pairs.depth());
  WideVectors documents(pairs.documents, pairs.depth());
  std::vector<double> scores(pairs.count());
  for_each_match(pairs, queries, documents, [&](const Match& match) {
    scores[pairs.index(match.query, match.document)] += match.product;
  });
  std::ranges::transform(scores, args.scores, convert<float, double>);
}

void maxsim_backward(const MaxSimBackwardArgs& args, Resources& /*resources*/) {
  const MaxSimPairs& pairs = args.pairs;
  WideVectors queries(pairs.queries, pairs.depth());
  WideVectors documents(pairs.documents, pairs.depth());
  WideVectors sums = args.of_queries ? queries : documents;
  std::ranges::fill(sums.elements(), 0);
  for_each_match(pairs, queries, documents, [&](const Match& match) {
    if (match.document_token < 0) return;
    const double cotangent = args.cotangents[pairs.index(match.query, match.document)];
    const double* other = args.of_queries ? documents.token(match.document, match.document_token)
                                          : queries.token(match.query, match.query_token);
    double* sum = args.of_queries ? sums.token(match.query, match.query_token)
                                  : sums.token(match.document, match.document_token);
    for (int64_t k = 0; k < pairs.depth(); ++k) sum[k] += cotangent * other[k];
  });
  std::ranges::transform(sums.elements(), args.gradient, convert<float, double>);
}

}  // namespace jagged::kernels::reference
