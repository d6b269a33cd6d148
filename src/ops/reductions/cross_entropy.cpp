// One primitive, so that its gradient is one pass after a softmax and saves only the logits.

#include "jagged/embedding.h"
#include "jagged/loss.h"
#include "jagged/normalization.h"
#include "jagged/sequences.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/batching/gather.h"
#include "src/ops/gradient.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

enum : uint8_t { kLogits, kLabels };

Types loss_type(const Call& call) {
  const Operand logits(call.inputs[kLogits]);
  const Operand labels(call.inputs[kLabels]);
  check_floating(call.name, "the logits", logits);
  const int64_t last = logits.feature_dim(call.name, -1);
  if (logits.batch() != nullptr) check_same_lengths(call.name, *logits.batch(), *labels.batch());
  Shape sizes = Array(call.inputs[kLogits]).sizes();
  if (sizes.back() < 1) fail(call.name, "the logits {} have no class", logits);
  sizes.pop_back();
  check_computable(call.name, labels, DType::int32);
  if (!kernels::IndexDTypes::contains(labels.dtype()) ||
      Array(call.inputs[kLabels]).sizes() != sizes) {
    fail(call.name, "the labels for {} must be i32 or i64 {}, not {}", logits, sizes, labels);
  }
  return {logits.result(DType::float32, splice(logits.value_sizes(), last, last + 1, {}))};
}

Array is_ignored(const Call& call) {
  return eq(Array(call.inputs[kLabels]), call.attribute<int64_t>("ignore_index"));
}

// As a gather from the list of classes, which reports a label that is none as this call's fault.
Array checked_labels(const Call& call, const Array& labels, const SymInt& classes,
                     Context::Impl& context) {
  const Array checked = labels.visit([](const auto& x) { return empty_like(x, DType::int64); });
  const Value inputs[] = {arange(classes, DType::int64, labels.device()), labels.value()};
  launch_gather({call.name, inputs, {}}, 0, checked.value(), context);
  return checked;
}

template <class AnyTensor>
void fill_losses(const Call& call, const AnyTensor& losses, Context::Impl& context) {
  const auto& logits = std::get<AnyTensor>(call.inputs[kLogits]);
  const Array ignored = is_ignored(call);
  const Array labels = checked_labels(call, where(ignored, 0, Array(call.inputs[kLabels])),
                                      logits.size(-1), context);
  const Tensor all = values_of(log_softmax(to(logits, DType::float32), -1));
  const Shape sizes = Array(losses).values().sizes();
  Array first = view(arange(0, all.numel(), logits.size(-1), DType::int64, all.device()), sizes);
  if constexpr (std::same_as<AnyTensor, JaggedTensor>) {
    first = JaggedTensor(first.dense(), losses.ragged(), losses.ragged_dim());
  }
  const AnyTensor indices = std::get<AnyTensor>((first + labels).value());
  const Array picked = squeeze(embedding(indices, view(all, {all.numel(), 1})), -1);
  copy_(losses, std::get<AnyTensor>(where(ignored, 0, 0 - picked).value()));
}

void launch_loss(const Call& call, const Values& results, Context::Impl& context) {
  if (const auto* batch = std::get_if<JaggedTensor>(results.data())) {
    return fill_losses(call, *batch, context);
  }
  fill_losses(call, std::get<Tensor>(results[0]), context);
}

void loss_gradient(Backward& backward) {
  const Array logits = widened(backward.input(kLogits));
  const Array probabilities = logits.visit([](const auto& x) { return softmax(x, -1); });
  const Array is_label = eq(unsqueeze(backward.input(kLabels), -1),
                            arange(logits.size(-1), DType::int64, logits.device()));
  const Array gradient = (probabilities - is_label) * unsqueeze(backward.cotangent(), -1);
  backward.give(kLogits, where(unsqueeze(is_ignored(backward.call), -1), 0, gradient));
}

template <class AnyTensor>
Tensor mean_loss(const AnyTensor& logits, const AnyTensor& labels,
                 const CrossEntropyOptions& options) {
  const Tensor total = sum(cross_entropy_per_token(logits, labels, options));
  return total / sum(labels != options.ignore_index);
}

}  // namespace

constexpr Op kCrossEntropy = {
    .name = "cross_entropy",
    .inputs = {in::array("logits"), in::array("labels")},
    .attributes = {attr<int64_t>("ignore_index")},
    .effects = Effects::none,
    .independence = Independence::sequences,
    .shape_rule = loss_type,
    .launch = launch_loss,
    .gradient = loss_gradient,
};

Tensor cross_entropy_per_token(const Tensor& logits, const Tensor& labels,
                               const CrossEntropyOptions& options) {
  return apply<Tensor>(kCrossEntropy, {logits, labels}, {{"ignore_index", options.ignore_index}});
}

JaggedTensor cross_entropy_per_token(const JaggedTensor& logits, const JaggedTensor& labels,
                                     const CrossEntropyOptions& options) {
  return apply<JaggedTensor>(kCrossEntropy, {logits, labels},
                             {{"ignore_index", options.ignore_index}});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  return mean_loss(logits, labels, options);
}

Tensor cross_entropy(const JaggedTensor& logits, const JaggedTensor& labels,
                     const CrossEntropyOptions& options) {
  return mean_loss(logits, labels, options);
}

}  // namespace jagged
