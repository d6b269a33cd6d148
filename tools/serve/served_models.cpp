#include "tools/serve/served_models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "tools/serve/refusal.h"

namespace server {
namespace {

namespace models = jagged::models;

template <class Model>
const Model& choose(const std::vector<Model>& candidates, const std::optional<std::string>& name,
                    const std::vector<std::string>& all_names, std::string_view kind) {
  const auto named = std::ranges::find(candidates, name, &Model::name);
  if (named != candidates.end()) return *named;
  if (candidates.empty())
    refuse(fmt::format("none of the server's models is {}; add one with --model", kind));
  if (std::ranges::count(all_names, name) > 0) refuse(fmt::format("{} is not {}", *name, kind));
  if (candidates.size() == 1) return candidates[0];
  std::vector<std::string> names;
  names.reserve(candidates.size());
  for (const Model& model : candidates) names.push_back(model.name);
  throw Refusal(404, fmt::format("model must be one of {}", fmt::join(names, ", ")));
}

std::pair<std::string, std::filesystem::path> name_and_folder(const std::string& argument) {
  const size_t sign = argument.find('=');
  if (sign > 0 && sign < argument.size() && !std::filesystem::exists(argument)) {
    return {argument.substr(0, sign), argument.substr(sign + 1)};
  }
  // As it was typed, since a link into Hugging Face's cache leads to a hash.
  return {(std::filesystem::absolute(argument) / "").lexically_normal().parent_path().filename(),
          argument};
}

}  // namespace

PromptedEncoder::PromptedEncoder(const models::Encoder& encoder)
    : encoder(encoder),
      run([encoder](const models::TokenBatch& texts) { return encoder(texts.ids); }) {}

void ServedModels::load(const std::string& argument, const models::EncoderOptions& options) {
  const auto [name, folder] = name_and_folder(argument);
  if (std::ranges::count(names(), name) > 0) {
    throw std::runtime_error("two models are named " + name + "; name one with --model NAME=DIR");
  }
  if (models::is_cross_encoder(folder)) {
    const auto reranker = models::Reranker::load(folder, options);
    rerankers.push_back({name, reranker, [reranker](const models::TokenBatch& pairs) {
                           return unsqueeze(reranker(pairs), 1);
                         }});
    return;
  }
  const auto encoder = models::Encoder::load(folder, options);
  EmbeddingModel& model = encoders.emplace_back(
      EmbeddingModel{name, PromptedEncoder(encoder), PromptedEncoder(encoder.with_prompt("")), {}});
  for (const auto& [prompt_name, prompt] : encoder.prompts()) {
    model.prompted.emplace(prompt_name, encoder.with_prompt(prompt));
  }
}

const EmbeddingModel& ServedModels::encoder(const std::optional<std::string>& name) const {
  return choose(encoders, name, names(), "an embedding model");
}

const RerankingModel& ServedModels::reranker(const std::optional<std::string>& name) const {
  return choose(rerankers, name, names(), "a reranker");
}

std::vector<std::string> ServedModels::names() const {
  std::vector<std::string> all;
  all.reserve(encoders.size() + rerankers.size());
  for (const EmbeddingModel& model : encoders) all.push_back(model.name);
  for (const RerankingModel& model : rerankers) all.push_back(model.name);
  return all;
}

int64_t ServedModels::max_tokens() const {
  int64_t most = 0;
  for (const EmbeddingModel& model : encoders) {
    most = std::max(most, model.usual.encoder.tokenizer().max_tokens());
  }
  return most;
}

}  // namespace server
