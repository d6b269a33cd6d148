#include "jagged/loss.h"
#include "jagged/reductions.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/ops/array.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

constexpr std::string_view kBinaryLossName = "binary_cross_entropy";

Array weighted_by(std::string_view what, const Value& weight, const Array& x) {
  if (std::holds_alternative<std::monostate>(weight)) return x;
  if (!has_elements(weight)) fail(kBinaryLossName, "{} must be a tensor", what);
  check_broadcasts_to(kBinaryLossName, what, Array(weight), x);
  return x * Array(weight);
}

Array binary_losses(const Array& logits, const Array& targets,
                    const BinaryCrossEntropyOptions& options) {
  const Value input = logits.value();
  check_floating(kBinaryLossName, "the logits", Operand(input));
  if (logits.batch() != nullptr)
    check_same_lengths(kBinaryLossName, logits.jagged(), targets.jagged());
  // Broadcasting [N, 1] against [N] would give a loss that looks right and is not.
  if (const Checks checks(kBinaryLossName); targets.sizes() != logits.sizes()) {
    fail(kBinaryLossName, "the targets must have the shape of the logits {}, not {}", logits,
         targets);
  }
  const Array x = widened(logits);
  const Array t = widened(targets);
  const Array if_true = weighted_by("pos_weight", options.pos_weight, t * logsigmoid(x));
  return weighted_by("weight", options.weight, (t - 1) * logsigmoid(neg(x)) - if_true);
}

}  // namespace

Tensor binary_cross_entropy_per_logit(const Tensor& logits, const Tensor& targets,
                                      const BinaryCrossEntropyOptions& options) {
  return binary_losses(logits, targets, options).dense();
}

JaggedTensor binary_cross_entropy_per_logit(const JaggedTensor& logits, const JaggedTensor& targets,
                                            const BinaryCrossEntropyOptions& options) {
  return binary_losses(logits, targets, options).jagged();
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                        const BinaryCrossEntropyOptions& options) {
  return mean(binary_cross_entropy_per_logit(logits, targets, options));
}

Tensor binary_cross_entropy_with_logits(const JaggedTensor& logits, const JaggedTensor& targets,
                                        const BinaryCrossEntropyOptions& options) {
  return mean(binary_cross_entropy_per_logit(logits, targets, options));
}

}  // namespace jagged
