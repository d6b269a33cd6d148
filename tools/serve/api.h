#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/serve/batcher.h"
#include "tools/serve/served_models.h"

// From the body of each request to that of its answer. They throw Refusal for all that a model
// could not take, so that none of it reaches a batch.
namespace server {

// Waits for the model's row for each text. All of their numbers are finite.
using RunTexts = std::function<std::vector<Row>(const Batcher::Model& model, const Texts& texts)>;

// OpenAI's.
std::string answer_embeddings(std::string_view body, const ServedModels& models,
                              const RunTexts& run);

// Cohere's and Jina's.
std::string answer_rerank(std::string_view body, const ServedModels& models, const RunTexts& run);

}  // namespace server
