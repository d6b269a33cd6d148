#include "decoder/trainer.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace decoder {

using jagged::JaggedTensor;
using jagged::Tensor;

Adapters initial_adapters(Model model, int64_t rank, uint32_t seed) {
  std::mt19937 engine(seed);
  Adapters adapters;
  for (Layer& layer : model.layers) {
    for (const Projection* projection : layer.projections()) {
      const jagged::Shape sizes = projection->frozen.weight.sizes();
      const int64_t inputs = sizes[1].value();
      std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
      std::vector<float> first(rank * inputs);
      std::ranges::generate(first, [&] { return normal(engine); });
      adapters[projection->name] = {view(on_device(first), {rank, inputs}),
                                    jagged::zeros({sizes[0], rank})};
    }
  }
  return adapters;
}

Trainer::Trainer(const Model& model, Adapters adapters, double learning_rate)
    : adapters_(std::move(adapters)),
      learning_rate_(learning_rate),
      loss_and_gradients_(
          jagged::value_and_grad([model](const Adapters& trained, Batch ids, Batch labels) {
            return cross_entropy(model.head(model.with(trained)(ids)), labels);
          })) {}

Trainer::Outcome Trainer::step(const std::vector<TokenIds>& batch) {
  TokenIds ids;
  TokenIds labels;
  std::vector<int64_t> lengths;
  for (const TokenIds& sequence : batch) {
    lengths.push_back(std::ssize(sequence));
    if (sequence.empty()) continue;
    ids.insert(ids.end(), sequence.begin(), sequence.end());
    labels.insert(labels.end(), sequence.begin() + 1, sequence.end());
    labels.push_back(static_cast<int32_t>(jagged::CrossEntropyOptions().ignore_index));
  }
  const auto ragged = jagged::Ragged::from_lengths(lengths);
  auto [loss, gradients] =
      loss_and_gradients_(adapters_, {on_device(ids), ragged}, {on_device(labels), ragged});
  for (auto& [name, adapter] : adapters_) {
    const Adapter& gradient = gradients.at(name);
    adapter = {adapter.first - learning_rate_ * gradient.first,
               adapter.second - learning_rate_ * gradient.second};
  }
  return {std::move(loss), std::move(gradients)};
}

}  // namespace decoder
