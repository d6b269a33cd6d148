#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

template <class Loss>
void def_loss(nb::module_& m, const char* name, Loss loss, const char* doc) {
  const auto def = [&](auto function) {
    m.def(name, function, "logits"_a, "labels"_a, nb::kw_only(),
          "ignore_index"_a = CrossEntropyOptions().ignore_index, WithoutGil(), doc);
  };
  def([=](const JaggedTensor& logits, const JaggedTensor& labels, Integer ignored) {
    return loss(logits, labels, CrossEntropyOptions{ignored});
  });
  def([=](const TensorLike& logits, const TensorLike& labels, Integer ignored) {
    return loss(*logits, *labels, CrossEntropyOptions{ignored});
  });
}

using LossWeight = std::optional<std::variant<JaggedTensor, TensorLike>>;

Value loss_weight(const LossWeight& weight) {
  return weight ? std::visit([](const auto& x) { return Value(unwrapped(x)); }, *weight) : Value();
}

template <class Logits, class Result>
void def_binary_loss(nb::module_& m) {
  m.def(
      "binary_cross_entropy_with_logits",
      [](const Logits& logits, const Logits& targets, const LossWeight& weight,
         const std::string& reduction, const LossWeight& pos_weight) -> Result {
        enum : uint8_t { kMean, kSum, kNone };
        const auto how =
            choose<int>("reduction", reduction, {{"mean", kMean}, {"sum", kSum}, {"none", kNone}});
        auto losses = binary_cross_entropy_per_logit(
            unwrapped(logits), unwrapped(targets), {loss_weight(weight), loss_weight(pos_weight)});
        if (how == kNone) return losses;
        return how == kMean ? mean(losses) : sum(losses);
      },
      "logits"_a, "targets"_a, "weight"_a = nb::none(), nb::kw_only(), "reduction"_a = "mean",
      "pos_weight"_a = nb::none(), WithoutGil(),
      "-(t * logsigmoid(x) + (1 - t) * logsigmoid(-x)), for targets t in the logits' shape.");
}

}  // namespace

void bind_losses(nb::module_& module) {
  def_loss(
      module, "cross_entropy", [](const auto&... a) { return cross_entropy(a...); },
      "The mean of -log_softmax(logits)[label] over the tokens that are not ignored.");
  def_loss(
      module, "cross_entropy_per_token",
      [](const auto&... a) { return cross_entropy_per_token(a...); },
      "Each token's loss, which is 0 if it is ignored.");
  def_binary_loss<JaggedTensor, std::variant<Tensor, JaggedTensor>>(module);
  def_binary_loss<TensorLike, Tensor>(module);
}

}  // namespace jagged::python
