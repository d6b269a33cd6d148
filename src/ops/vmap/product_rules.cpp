// Matrix products, attention, and the other operations on whole rows.

#include <algorithm>

#include "jagged/nested.h"
#include "jagged/views.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/ops/nested/levels.h"
#include "src/ops/operand.h"
#include "src/ops/vmap/batching.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

Batched transposed_matrices(const Batched& x) {
  return x.moved(std::ssize(x.sizes) - 1, std::ssize(x.sizes) - 2);
}

bool is_shared_matrix(const Batched& x) {
  return x.is_shared && std::all_of(x.sizes.begin(), x.sizes.end() - 2, is_known_one);
}

// [..., M, K] x [..., K, N], where the two have one rank.
class BatchedProduct {
 public:
  BatchedProduct(Batched a, Batched b)
      : a_(std::move(a)),
        b_(std::move(b)),
        sequences_(*a_.sequences),
        rank_(std::ssize(a_.sizes)),
        m_(a_.sizes[rank_ - 2]),
        k_(a_.sizes[rank_ - 1]),
        n_(b_.sizes[rank_ - 1]),
        heads_(splice(common_sizes({&a_, &b_}), rank_ - 2, rank_, {})) {}

  std::optional<Batched> result() const {
    if (is_known_one(k_)) return map_elements(std::multiplies<Array>(), a_, b_);
    if (is_shared_matrix(b_)) return by_one_matrix();
    const bool by_m = sequences_.varies(m_);
    const bool by_k = sequences_.varies(k_);
    const bool by_n = sequences_.varies(n_);
    if (is_shared_matrix(a_) || (by_n && !by_m)) return transposed();
    if (!by_m && !by_k) return of_fixed_matrices();
    if (!sequences_.varying_dims(heads_).empty() || (by_m && by_k && by_n)) return std::nullopt;
    if (by_n) return with(pairwise_matmul(left({k_}).jagged(), right({k_}).jagged()).innermost());
    if (!by_k) return with(matmul(left({k_}).jagged(), right({k_, n_}).dense()));
    const JaggedTensor values = right({n_}).jagged();
    if (!by_m) return with(matmul(permute(left({m_}).jagged(), {0, 2, 3, 1}), values));
    const Ragged queries = sequences_.positions(m_, a_.device()).ragged();
    return with(matmul(nest({as_group(queries)}, left({}).jagged()), values));
  }

 private:
  Shape sizes(const SymInt& rows, const SymInt& columns) const {
    return splice({rows, columns}, 0, 0, heads_);
  }
  Batched with(Array carrier) const { return {&sequences_, std::move(carrier), sizes(m_, n_)}; }

  // The carriers, with one dimension of heads in front of these features.
  Array with_heads(const Batched& x, const Shape& target, const Shape& features) const {
    const SymInt heads = product(sequences_.features(heads_));
    return x.broadcast_to(target).unshared().with_features(splice(features, 0, 0, {heads}));
  }
  Array left(const Shape& features) const { return with_heads(a_, sizes(m_, k_), features); }
  Array right(const Shape& features) const { return with_heads(b_, sizes(k_, n_), features); }

  Batched by_one_matrix() const {
    const Tensor matrix = b_.with_features({k_, n_}).dense();
    const Array rows = a_.exposing(rank_ - 1).first;
    return a_.with(rows.visit([&](const auto& x) { return matmul(x, matrix); }), sizes(m_, n_));
  }

  std::optional<Batched> transposed() const {
    // A product has its first operand's dtype.
    const DType dtype = promote_types(a_.carrier.dtype(), b_.carrier.dtype());
    const Batched wide = b_.with(to(b_.carrier, dtype), b_.sizes);
    const auto other = BatchedProduct(transposed_matrices(wide), transposed_matrices(a_)).result();
    return other ? std::optional(transposed_matrices(*other)) : std::nullopt;
  }

  // For each sequence, or for each token.
  Batched of_fixed_matrices() const {
    const Array a = left({m_, k_});
    const Array b = right({k_, n_});
    if (a.batch() == nullptr) return with(matmul(a.dense(), b.dense()));
    return with(JaggedTensor(matmul(exact_values(a.jagged()), exact_values(b.jagged())),
                             on_host(a.jagged().ragged().packed())));
  }

  const Batched a_;
  const Batched b_;
  Sequences& sequences_;
  const int64_t rank_;
  const SymInt m_;
  const SymInt k_;
  const SymInt n_;
  const Shape heads_;
};

// The carrier of a batch of one, [1, L, H, D] or [1, H, L, D], as [B, j, H, D]. H may be left out.
std::optional<Value> with_tokens_first(const Batched& x) {
  if (x.varying_dims().size() != 1) return std::nullopt;
  Shape features = splice(x.sizes, 0, 1, {});
  std::erase_if(features, [&](const SymInt& size) { return x.sequences->varies(size); });
  return x.with_features(features).value();
}

}  // namespace

void vmap_rows(Batching& batching) {
  const Batched x = batching.whole();
  if (batching.sequences.varies(x.sizes.back())) return;
  const Array rows = x.exposing(std::ssize(x.sizes) - 1).first;
  if (const std::optional<Values> inputs = batching.inputs_with({rows.value()})) {
    batching.give(x, batching.call_with(*inputs)[0]);
  }
}

void vmap_matmul(Batching& batching) {
  Batched a = batching.whole(0);
  Batched b = batching.whole(1);
  if (b.sizes.size() == 1) b.sizes.emplace_back(1);
  const size_t rank = std::max(a.sizes.size(), b.sizes.size());
  a.sizes = with_rank(a.sizes, rank);
  b.sizes = with_rank(b.sizes, rank);
  if (const std::optional<Batched> result = BatchedProduct(a, b).result()) {
    batching.give(*result, result->carrier.value());
  }
}

void vmap_attention(Batching& batching) {
  Values operands;
  for (const size_t i : {0, 1, 2}) {
    const std::optional<Value> operand = with_tokens_first(batching.whole(i));
    if (!operand) return;
    operands.push_back(*operand);
  }
  const std::optional<Values> inputs = batching.inputs_with(std::move(operands));
  if (!inputs) return;
  const Values results = batching.call_with(*inputs);
  for (size_t i = 0; i < batching.results.size(); ++i) {
    batching.give(Batched{&batching.sequences, Array(results[i]), batching.results[i].sizes});
  }
}

// Each sequence's windows move to where its rows lie among those of all.
void vmap_depthwise(Batching& batching) {
  const Batched table = batching.whole(0);
  if (table.varying_dims() != Dims{0}) return;
  Sequences& sequences = batching.sequences;
  const JaggedTensor rows = contiguous(table.with_features({table.sizes[1]}).jagged());
  const Batched moved =
      map_elements(std::plus(), batching.whole(1), Batched{&sequences, packed_starts(rows), {}});
  const Array windows = moved.with_features(sequences.features(moved.sizes));
  if (const std::optional<Values> inputs = batching.inputs_with({rows.values(), windows.value()})) {
    batching.give(moved, batching.call_with(*inputs)[0]);
  }
}

void vmap_rotary(Batching& batching) {
  const Batched x = batching.whole();
  const Batched frequencies = batching.whole(1);
  const std::optional<Value> tokens = with_tokens_first(x);
  if (!tokens || !frequencies.varying_dims().empty()) return;
  const Value positions =
      batching.operands[2] ? batching.whole(2).with_features({}).value() : Value();
  const Value list = frequencies.with_features({frequencies.sizes.back()}).value();
  batching.give(x, batching.call_with({*tokens, list, positions})[0]);
}

}  // namespace jagged
