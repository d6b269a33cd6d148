// A block takes a query and a document at a time, on the tiles of a matrix product whose sums never
// leave the registers. A gradient's rows belong to one block, so there are no atomics.

#include "kernels/interface/linear/maxsim.h"

#include <cmath>
#include <limits>

#include "kernels/cuda/matmul/float_tile.h"
#include "kernels/cuda/matmul/half_tile.h"

namespace jagged::kernels::cuda {
namespace {

// A tile has a query token for each lane, and twice as many of a document's.
template <class T>
using HalfMatchTile = HalfTile<T, kLanes, Adjacent::terms, Adjacent::terms, 2 * kLanes>;

constexpr int kWarps = kLoopThreads / kLanes;
// As many as leave each thread the registers that it needs.
template <class Tile>
constexpr int kResidentBlocks = std::same_as<Tile, FloatTile> ? 3 : 4;

struct Match {
  // A document that has any token has this one, even if all its products are -infinity.
  int64_t token = 0;
  float product = -std::numeric_limits<float>::infinity();

  JAGGED_DEVICE bool is_nan() const { return std::isnan(product); }
  JAGGED_DEVICE bool beats(const Match& other) const {
    return !other.is_nan() && !(product <= other.product);
  }
  JAGGED_DEVICE bool precedes(const Match& other) const {
    return beats(other) || (!other.beats(*this) && token < other.token);
  }
};

// Past the tile's own, where the threads of a row leave their matches.
template <class Tile>
struct MatchesInShared {
  static_assert(Tile::kRows == kLanes);
  // The padding spreads a row's threads over the banks.
  static constexpr int kPitch = kLanes + 1;
  static constexpr int kCount = Tile::kThreadsPerRow * kPitch;
  static constexpr int kSharedBytes = Tile::kSharedBytes + kCount * (8 + 4);

  static JAGGED_DEVICE SharedAddress token(int row, int thread) {
    return shared_memory() + Tile::kSharedBytes + (thread * kPitch + row) * 8;
  }
  static JAGGED_DEVICE SharedAddress product(int row, int thread) {
    return token(0, Tile::kThreadsPerRow) + (thread * kPitch + row) * 4;
  }
};

JAGGED_DEVICE Product product_of(const MaxSimPairs& pairs, int64_t query, int64_t document) {
  return {.rows = pairs.queries.length(query),
          .depth = pairs.depth(),
          .columns = pairs.documents.length(document),
          .a = pairs.queries.matrix(query),
          .b = pairs.documents.matrix(document).transposed(),
          .out = {}};
}

// In every warp, lane i gets the match of query token first_row + i.
template <class Tile, bool kWithTokens>
JAGGED_DEVICE Match find_match(const Product& product, int64_t first_row) {
  using Shared = MatchesInShared<Tile>;
  Match own[Tile::kOwnRows];
  for (int64_t first = 0; first < product.columns; first += Tile::kColumns) {
    const auto columns =
        static_cast<int>(std::min(product.columns - first, int64_t{Tile::kColumns}));
    Tile::for_each_sum(product, first_row, first, [&](int i, int column, float sum) {
      const Match found{kWithTokens ? first + column : 0, sum};
      if (column < columns && found.beats(own[i])) own[i] = found;
    });
  }
  sync_block();
  JAGGED_UNROLL
  for (int i = 0; i < Tile::kOwnRows; ++i) {
    store_shared(Shared::product(Tile::own_row(i), Tile::thread_in_row()), own[i].product);
    if (kWithTokens)
      store_shared(Shared::token(Tile::own_row(i), Tile::thread_in_row()), own[i].token);
  }
  sync_block();
  Match best;
  for (int thread = 0; thread < Tile::kThreadsPerRow; ++thread) {
    const Match found{kWithTokens ? load_shared<int64_t>(Shared::token(lane_index(), thread)) : 0,
                      load_shared<float>(Shared::product(lane_index(), thread))};
    if (found.precedes(best)) best = found;
  }
  return best;
}

template <class Args>
struct MaxSimJob {
  Args args;
  CapacityGuard query_guard;
  CapacityGuard document_guard;

  JAGGED_DEVICE bool is_within_capacity() const {
    return query_guard.passes() && document_guard.passes();
  }
};

template <class Tile>
JAGGED_KERNEL(kLoopThreads, kResidentBlocks<Tile>)
void maxsim_kernel(JAGGED_PARAMETER MaxSimJob<MaxSimArgs> job) {
  if (!job.is_within_capacity()) return;
  const MaxSimPairs& pairs = job.args.pairs;
  const int64_t queries_each = pairs.groups != nullptr ? 1 : pairs.queries.count();
  for (int64_t pair = block_index(); pair < pairs.count(); pair += block_count()) {
    // Blocks that run together share a document, so that it is read from memory once.
    const int64_t document = pair / queries_each;
    const int64_t query = pairs.queries_of(document).begin + pair % queries_each;
    const Product product = product_of(pairs, query, document);
    float score = 0;
    for (int64_t first_row = 0; first_row < product.rows; first_row += kLanes) {
      const Match match = find_match<Tile, false>(product, first_row);
      if (first_row + lane_index() < product.rows) score += match.product;
    }
    for (int mask = 1; mask < kLanes; mask *= 2) score += shuffle_xor(score, mask);
    if (thread_index() == 0) job.args.scores[pairs.index(query, document)] = score;
  }
}

// An element of a gradient is only ever touched by the thread that these two give it to.
JAGGED_DEVICE bool is_own_token(int64_t token) { return token % kWarps == warp_index(); }

template <class Body>
JAGGED_DEVICE void for_own_features(int64_t depth, const Body& body) {
  for (int64_t feature = lane_index(); feature < depth; feature += kLanes) body(feature);
}

template <class Tile>
JAGGED_DEVICE void add_gradient_of_pair(const MaxSimBackwardArgs& args, int64_t query,
                                        int64_t document) {
  const Product product = product_of(args.pairs, query, document);
  if (product.columns == 0) return;
  for (int64_t first_row = 0; first_row < product.rows; first_row += kLanes) {
    const Match match = find_match<Tile, true>(product, first_row);
    const float cotangent = args.cotangents[args.pairs.index(query, document)];
    const Matrix other = args.of_queries ? product.b.transposed() : product.a;
    for (int i = 0; i < kLanes && first_row + i < product.rows; ++i) {
      const int64_t matched = shuffle(match.token, i);
      const int64_t token = args.of_queries ? first_row + i : matched;
      if (!is_own_token(token)) continue;
      float* sums = args.gradient_row(args.of_queries ? query : document, token);
      const int64_t row = args.of_queries ? matched : first_row + i;
      for_own_features(product.depth, [&](int64_t feature) {
        const float term = load_float(other.at(row, feature), other.dtype);
        sums[feature] = fma(term, cotangent, sums[feature]);
      });
    }
  }
}

template <class Tile>
JAGGED_KERNEL(kLoopThreads, kResidentBlocks<Tile> - 1)
void maxsim_backward_kernel(JAGGED_PARAMETER MaxSimJob<MaxSimBackwardArgs> job) {
  if (!job.is_within_capacity()) return;
  const MaxSimBackwardArgs& args = job.args;
  for (int64_t own = block_index(); own < args.operand().count(); own += block_count()) {
    for (int64_t token = warp_index(); token < args.operand().length(own); token += kWarps) {
      float* sums = args.gradient_row(own, token);
      for_own_features(args.pairs.depth(), [&](int64_t feature) { sums[feature] = 0; });
    }
    const Span others = args.of_queries ? args.pairs.documents_of(own) : args.pairs.queries_of(own);
    for (int64_t other = others.begin; other < others.end; ++other) {
      add_gradient_of_pair<Tile>(args, args.of_queries ? own : other,
                                 args.of_queries ? other : own);
    }
  }
}

// kernel_for(Tile{}) gives the kernel. Operands of two dtypes are multiplied as floats, exactly.
template <class Args, class KernelFor>
void launch_maxsim(const Args& args, int64_t blocks, const Gpu& gpu, const KernelFor& kernel_for) {
  const MaxSimPairs& pairs = args.pairs;
  MaxSimJob<Args> job{args, CapacityGuard(gpu.faults), CapacityGuard(gpu.faults)};
  job.query_guard.add(pairs.queries.lengths, {&pairs.queries.tokens});
  job.document_guard.add(pairs.documents.lengths, {&pairs.documents.tokens});
  if (blocks == 0 && !job.query_guard.is_needed() && !job.document_guard.is_needed()) return;
  const auto launch = [&]<class Tile>(Tile tile) {
    launch_blocks(kernel_for(tile), blocks, kLoopThreads, MatchesInShared<Tile>::kSharedBytes, gpu,
                  job);
  };
  const DType dtype = pairs.queries.tokens.rows.dtype;
  if (dtype == DType::float32 || dtype != pairs.documents.tokens.rows.dtype) {
    launch(FloatTile{});
  } else if (dtype == DType::float16) {
    launch(HalfMatchTile<Float16>{});
  } else {
    launch(HalfMatchTile<BFloat16>{});
  }
}

}  // namespace

void maxsim(const MaxSimArgs& args, Resources& resources) {
  launch_maxsim(args, args.pairs.count(), resources.gpu(),
                []<class Tile>(Tile) { return maxsim_kernel<Tile>; });
}

void maxsim_backward(const MaxSimBackwardArgs& args, Resources& resources) {
  launch_maxsim(args, args.operand().count(), resources.gpu(),
                []<class Tile>(Tile) { return maxsim_backward_kernel<Tile>; });
}

}  // namespace jagged::kernels::cuda
