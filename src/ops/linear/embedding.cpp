#include "jagged/embedding.h"

#include "jagged/copy.h"
#include "kernels/interface/indexing/embedding_bag.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/gather.h"
#include "src/ops/batching/scatter.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

enum : uint8_t { kTable, kIds, kWeights };

void check_table_and_ids(const Call& call) {
  check_ids(call.name, call.inputs[kIds]);
  if (call.tensor(kTable).dim() != 2) {
    fail(call.name, "the table must be [rows, D], not {}", call.tensor(kTable));
  }
}

Types embedding_type(const Call& call) {
  check_table_and_ids(call);
  if (const Operand ids(call.inputs[kIds]); ids.dim() == kernels::kMaxRank) {
    fail(call.name, "the rows for {} are past the limit of {} dimensions", ids, kernels::kMaxRank);
  }
  return {gathered_type(call, 0)};
}

void launch_embedding(const Call& call, const Values& results, Context::Impl& context) {
  launch_gather(call, 0, results[0], context);
}

void embedding_gradient(Backward& backward) { gather_gradient(backward, 0); }

kernels::BagReduction reduction_of(const Call& call) {
  switch (static_cast<BagMode>(call.attribute<Choice>("mode").index)) {
    case BagMode::sum: return kernels::BagReduction::sum;
    case BagMode::mean: return kernels::BagReduction::mean;
    case BagMode::max: return kernels::BagReduction::max;
  }
  fail(call.name, "mode must be sum, mean or max");
}

void check_weights(const Call& call) {
  const JaggedTensor& weights = call.jagged(kWeights);
  check_floating(call.name, "per_sample_weights", Operand(call.inputs[kWeights]));
  if (weights.dim() != 2) fail(call.name, "per_sample_weights must be [B, j], not {}", weights);
  check_same_lengths(call.name, call.jagged(kIds), weights);
  if (reduction_of(call) != kernels::BagReduction::sum) {
    fail(call.name, "per_sample_weights need mode = sum");
  }
}

Types bag_type(const Call& call) {
  check_table_and_ids(call);
  const Tensor& table = call.tensor(kTable);
  const JaggedTensor& ids = call.jagged(kIds);
  check_floating(call.name, "the table", Operand(call.inputs[kTable]));
  if (ids.dim() != 2) fail(call.name, "the ids must be [B, j], not {}", ids);
  if (call.has(kWeights)) check_weights(call);
  return {TensorType{table.dtype(), {ids.size(0), table.size(1)}}};
}

void launch_bag(const Call& call, const Values& results, Context::Impl& context) {
  const kernels::Strided table = strided(call.tensor(kTable));
  const FlatIds flat(call.name, call.inputs[kIds], table.sizes[0]);
  kernels::EmbeddingBagArgs args{.ids = flat.ids(),
                                 .table = table,
                                 .bags = strided(std::get<Tensor>(results[0])),
                                 .reduction = reduction_of(call)};
  JaggedTensor weights;
  if (call.has(kWeights)) {
    weights = to(call.jagged(kWeights), DType::float32);
    args.weights = tokens(weights);
  }
  context.launch(args);
}

// What each id's row gets of its bag's gradient g, [B, 1, D]. Rows that tie for a maximum share it.
Array bag_shares(const Backward& backward, const Array& rows, const Array& g) {
  const Call& call = backward.call;
  if (call.has(kWeights)) return unsqueeze(backward.input(kWeights), 2) * g;
  if (reduction_of(call) == kernels::BagReduction::max) {
    const Array is_max = eq(rows, unsqueeze(backward.result(), 1)) | isnan(rows);
    return where(is_max, g / sum_along(is_max, 1), 0);
  }
  if (reduction_of(call) == kernels::BagReduction::sum) return broadcast_like(g, rows);
  const Tensor lengths = to(call.jagged(kIds).lengths(), g.device());
  return broadcast_like(g / view(lengths, {lengths.size(0), 1, 1}), rows);
}

void bag_gradient(Backward& backward) {
  const Tensor& table = backward.call.tensor(kTable);
  const JaggedTensor& ids = backward.call.jagged(kIds);
  const Array g = unsqueeze(widened(backward.cotangent()), 1);
  const Array rows = embedding(ids, table);
  backward.give(
      kTable, [&] { return scattered_rows(table.sizes(), 0, ids, bag_shares(backward, rows, g)); });
  backward.give(kWeights, [&] { return sum((rows * g).jagged(), 2); });
}

SymInt padding_row(std::string_view operation, const Tensor& table, int64_t padding_idx) {
  const Checks checks(operation);
  if (table.dim() != 2 || padding_idx < -table.size(0) || padding_idx >= table.size(0)) {
    fail(operation, "padding_idx = {} is no row of {}", padding_idx, table);
  }
  return padding_idx < 0 ? table.size(0) + padding_idx : padding_idx;
}

template <class AnyTensor>
AnyTensor look_up(const AnyTensor& ids, const Tensor& table, const EmbeddingOptions& options) {
  auto rows = apply<AnyTensor>(kEmbedding, {table, ids});
  if (!options.padding_idx) return rows;
  const SymInt padding = padding_row(kEmbedding.name, table, *options.padding_idx);
  // Only a trace can be differentiated.
  if (active_tracer == nullptr || !is_floating_point(table.dtype())) return rows;
  return where(unsqueeze(ids == padding, -1), stop_gradient(rows), rows);
}

}  // namespace

constexpr Op kEmbedding = {
    .name = "embedding",
    .inputs = {in::tensor("table"), in::array("ids")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = embedding_type,
    .launch = launch_embedding,
    .gradient = embedding_gradient,
    .vmap = vmap_embedding,
};

constexpr Op kEmbeddingBag = {
    .name = "embedding_bag",
    .inputs = {in::tensor("table"), in::batch("ids"), in::batch("per_sample_weights").optional()},
    .attributes = {attr<Choice>("mode")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = bag_type,
    .launch = launch_bag,
    .gradient = bag_gradient,
};

Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options) {
  return look_up(ids, table, options);
}

JaggedTensor embedding(const JaggedTensor& ids, const Tensor& table,
                       const EmbeddingOptions& options) {
  return look_up(ids, table, options);
}

Tensor embedding_bag(const JaggedTensor& ids, const Tensor& table,
                     const EmbeddingBagOptions& options) {
  if (options.padding_idx) {
    if (ids.dim() != 2) fail(kEmbeddingBag.name, "the ids must be [B, j], not {}", ids);
    const JaggedTensor is_kept =
        ids != padding_row(kEmbeddingBag.name, table, *options.padding_idx);
    const JaggedTensor kept = masked_select(ids, is_kept);
    EmbeddingBagOptions of_kept{.mode = options.mode};
    if (const std::optional<JaggedTensor>& weights = options.per_sample_weights) {
      of_kept.per_sample_weights = with_lengths_of(masked_select(*weights, is_kept), kept.ragged());
    }
    return embedding_bag(kept, table, of_kept);
  }
  return apply<Tensor>(kEmbeddingBag, {table, ids, optional_value(options.per_sample_weights)},
                       {{"mode", Choice::of(options.mode, {"sum", "mean", "max"})}});
}

}  // namespace jagged
