#pragma once

#include <jagged/models/models.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/serve/batcher.h"

namespace server {

// The batcher joins only texts that are for the same `run`.
struct PromptedEncoder {
  explicit PromptedEncoder(const jagged::models::Encoder& encoder);

  jagged::models::Encoder encoder;
  Batcher::Model run;
};

struct EmbeddingModel {
  std::string name;
  // With the folder's default prompt, with none, and with each one by its name.
  PromptedEncoder usual;
  PromptedEncoder unprompted;
  std::map<std::string, PromptedEncoder> prompted;
};

struct RerankingModel {
  std::string name;
  jagged::models::Reranker reranker;
  Batcher::Model run;
};

struct ServedModels {
  // Onto the current device, from NAME=DIR, or from a folder that it is then named after.
  void load(const std::string& argument, const jagged::models::EncoderOptions& options);

  // The one of that name, or else the only one of its kind. Throws Refusal if there is none.
  const EmbeddingModel& encoder(const std::optional<std::string>& name) const;
  const RerankingModel& reranker(const std::optional<std::string>& name) const;

  std::vector<std::string> names() const;
  // Of any embedding model, since only those take token ids.
  int64_t max_tokens() const;

  std::vector<EmbeddingModel> encoders;
  std::vector<RerankingModel> rerankers;
  // Whether a text past a model's limit is cut, or else refused, where a request does not say.
  bool truncate = false;
};

}  // namespace server
