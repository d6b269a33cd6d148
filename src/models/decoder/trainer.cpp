#include "jagged/models/trainer.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string>

#include "src/models/decoder/model.h"
#include "src/models/decoder/step.h"

namespace jagged::models {

Adapters initial_adapters(const Decoder& decoder, int64_t rank, uint32_t seed) {
  llama::Model model = impl_of(decoder).model;
  if (rank < 1 || rank > INT32_MAX) {
    throw InvalidArgument("initial_adapters: the rank must be from 1 to 2^31 - 1, but is " +
                          std::to_string(rank));
  }
  std::mt19937 engine(seed);
  Adapters adapters;
  for (llama::Layer& layer : model.layers) {
    for (const llama::Projection* projection : layer.projections()) {
      const Shape sizes = projection->frozen.weight.sizes();
      const int64_t inputs = sizes[1].value();
      std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
      std::vector<float> first(rank * inputs);
      std::ranges::generate(first, [&] { return normal(engine); });
      adapters[projection->name] = {view(llama::on_device(first), {rank, inputs}),
                                    zeros({sizes[0], rank})};
    }
  }
  return adapters;
}

Trainer::Trainer(const Decoder& decoder, Adapters adapters, double learning_rate)
    : adapters_(std::move(adapters)),
      learning_rate_(learning_rate),
      loss_and_gradients_(
          value_and_grad([decoder](const Adapters& trained, Batch ids, Batch labels) {
            return cross_entropy(decoder.with(trained).logits(ids), labels);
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
    labels.push_back(static_cast<int32_t>(CrossEntropyOptions().ignore_index));
  }
  const auto ragged = Ragged::from_lengths(lengths);
  if (ragged.max_seqlen() < 2) {
    throw InvalidArgument("Trainer: no sequence has two tokens, so there is nothing to predict");
  }
  auto [loss, gradients] = loss_and_gradients_(adapters_, {llama::on_device(ids), ragged},
                                               {llama::on_device(labels), ragged});
  for (auto& [name, adapter] : adapters_) {
    const Adapter& gradient = gradients.at(name);
    adapter = {adapter.first - learning_rate_ * gradient.first,
               adapter.second - learning_rate_ * gradient.second};
  }
  return {std::move(loss), std::move(gradients)};
}

}  // namespace jagged::models
