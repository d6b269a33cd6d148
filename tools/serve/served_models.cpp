#include "tools/serve/served_models.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "tools/serve/refusal.h"

namespace server {
namespace {

namespace models = jagged::models;

template <class Model>
const Model& choose(const std::vector<Model>& candidates, const std::optional<std::string>& name,
                    const std::vector<std::string>& all_names, std::string_view kind) {
  const auto named = std::ranges::find(candidates, name, &Model::name);
  if (named != candidates.end()) return *named;
  if (candidates.empty()) refuse(fmt::format("the server has no {}; add one with --model", kind));
  if (std::ranges::count(all_names, name) > 0) refuse(fmt::format("{} is no {}", *name, kind));
  if (candidates.size() == 1) return candidates[0];
  std::vector<std::string> names;
  names.reserve(candidates.size());
  for (const Model& model : candidates) names.push_back(model.name);
  throw Refusal(404, fmt::format("model must be one of {}", fmt::join(names, ", ")));
}

}  // namespace

PromptedEncoder::PromptedEncoder(const models::Encoder& encoder)
    : encoder(encoder),
      run([encoder](const models::TokenBatch& texts) { return encoder(texts.ids); }) {}

void ServedModels::load(const std::filesystem::path& folder,
                        const models::EncoderOptions& options) {
  const bool reranks = models::is_cross_encoder(folder);
  const std::string name = std::filesystem::canonical(folder).filename();
  if (std::ranges::count(names(), name) > 0) {
    throw std::runtime_error("two models have a folder named " + name + "; rename one");
  }
  if (reranks) {
    const auto reranker = models::Reranker::load(folder, options);
    rerankers.push_back({name, reranker, [reranker](const models::TokenBatch& pairs) {
                           return unsqueeze(reranker(pairs), 1);
                         }});
    return;
  }
  const auto encoder = models::Encoder::load(folder, options);
  EmbeddingModel& model = encoders.emplace_back(EmbeddingModel{name, PromptedEncoder(encoder), {}});
  for (const auto& [prompt_name, prompt] : encoder.prompts()) {
    model.prompted.emplace(prompt_name, encoder.with_prompt(prompt));
  }
}

const EmbeddingModel& ServedModels::encoder(const std::optional<std::string>& name) const {
  return choose(encoders, name, names(), "embedding model");
}

const RerankingModel& ServedModels::reranker(const std::optional<std::string>& name) const {
  return choose(rerankers, name, names(), "reranker");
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
