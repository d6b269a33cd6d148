// Classifier and Reranker: an encoder with a head.

#include <fmt/format.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "jagged/models/encoder.h"
#include "jagged/models/reranker.h"
#include "jagged/models/workers.h"
#include "src/models/encoder/pooling.h"
#include "src/models/encoder/recipe.h"
#include "src/models/encoder/transformer.h"
#include "src/models/encoder/vector_modules.h"
#include "src/models/files/model_files.h"

namespace jagged::models {

// A network with a head, and one more step on its logits.
class ScoringModel {
 public:
  ScoringModel(const std::filesystem::path& folder, const bert::Recipe& recipe,
               const EncoderOptions& options, const bert::VectorStep& finish)
      : tokenizer(Tokenizer::load(folder)),
        transformer(
            bert::Transformer::load(recipe, tokenizer, bert::Task::classification, options)),
        device(current_device()),
        program_([logits = transformer.logits, finish](const JaggedTensor& ids,
                                                       const JaggedTensor& types) {
          return finish(logits({ids, types}));
        }) {}

  Tensor operator()(const TokenBatch& batch) const {
    transformer.check_lengths(batch.ids, 1);
    return program_(to(batch.ids, device), to(batch.types, device));
  }

  Tokenizer tokenizer;
  bert::Transformer transformer;
  Device device;

 private:
  Program<Tensor(const JaggedTensor&, const JaggedTensor&)> program_;
};

namespace {

// CrossEncoder's, which may stand in any of three places.
bert::VectorStep read_score_activation(const bert::Recipe& recipe) {
  const Settings name = recipe.options["activation_fn"]
                            .or_else(recipe.config["sentence_transformers"]["activation_fn"])
                            .or_else(recipe.config["sbert_ce_default_activation_function"]);
  if (name.is_set()) return bert::read_torch_activation(name);
  return [](const Tensor& logits) { return sigmoid(logits); };
}

bool classifies_texts(const Settings& head) {
  return head.text("") == "CrossEncoder" || head.text("").ends_with("ForSequenceClassification");
}

bert::Recipe read_classifier_recipe(const std::filesystem::path& folder) {
  bert::Recipe recipe = bert::Recipe::read(folder);
  // Another task's head may have weights of the same names.
  if (const Settings head = recipe.task_head(); head.is_set() && !classifies_texts(head)) {
    head.refuse("so the model does not classify whole texts");
  }
  if (!recipe.modules.empty()) {
    recipe.modules[0].type.refuse(
        "but a cross-encoder may have no module after its Transformer; for embeddings, use an "
        "Encoder");
  }
  return recipe;
}

}  // namespace

struct Classifier::Impl {
  ScoringModel model;
  bool is_cross_encoder = false;
};

Classifier::Classifier(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Classifier Classifier::load(const std::filesystem::path& folder, const EncoderOptions& options) {
  expect_float(options.dtype);
  return translating_errors(folder, [&] {
    const bert::Recipe recipe = read_classifier_recipe(folder);
    const ScoringModel model(folder, recipe, options, std::identity());
    bert::expect_one_token_type(model.tokenizer, folder);
    return Classifier(std::make_shared<Impl>(Impl{model, recipe.is_marked_as_cross_encoder()}));
  });
}

Tensor Classifier::operator()(const JaggedTensor& ids) const {
  if (impl_->is_cross_encoder) {
    throw InvalidArgument(
        "the model is a cross-encoder, which needs token types as well as ids; call logits()");
  }
  impl_->model.transformer.check_lengths(ids, 0);
  return impl_->model.transformer.logits({ids});
}

Tensor Classifier::logits(const TokenBatch& batch) const { return impl_->model(batch); }
const Tokenizer& Classifier::tokenizer() const { return impl_->model.tokenizer; }

bool is_cross_encoder(const std::filesystem::path& folder) {
  return translating_errors(
      folder, [&] { return classifies_texts(bert::Recipe::read(folder).task_head()); });
}

struct Reranker::Impl {
  ScoringModel model;
};

Reranker::Reranker(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Reranker Reranker::load(const std::filesystem::path& folder, const EncoderOptions& options) {
  expect_float(options.dtype);
  return translating_errors(folder, [&] {
    const bert::Recipe recipe = read_classifier_recipe(folder);
    const auto score = [activation = read_score_activation(recipe)](const Tensor& logits) {
      return activation(select(logits, 1, 0));
    };
    const ScoringModel model(folder, recipe, options, score);
    const SymInt labels = model.transformer.logits({bert::sample_ids(model.tokenizer)}).size(1);
    if (labels != 1) {
      throw FileError(
          fmt::format("{} gives {} labels, but a reranker gives one score; use "
                      "models::Classifier",
                      folder.string(), labels.value()));
    }
    try {
      model(TokenBatch::of(model.tokenizer.encode_pairs("a", {"a"})));
    } catch (const InvalidArgument& error) {
      throw FileError(fmt::format("{}: the model does not take its tokenizer's pairs: {}",
                                  folder.string(), error.what()));
    }
    return Reranker(std::make_shared<Impl>(Impl{model}));
  });
}

Tensor Reranker::operator()(const TokenBatch& pairs) const { return impl_->model(pairs); }

std::vector<RankedDocument> Reranker::rank(std::string_view query,
                                           const std::vector<std::string>& documents) const {
  const std::vector<Tokens> pairs = tokenizer().encode_pairs(query, documents);
  const TokenBatch all = TokenBatch::of(pairs);
  const int64_t budget = default_token_budget(impl_->model.device);
  const std::vector<JaggedTensor> ids = split_by_tokens(all.ids, budget);
  const std::vector<JaggedTensor> types = split_by_tokens(all.types, budget);
  std::vector<RankedDocument> ranking;
  for (size_t i = 0; i < ids.size(); ++i) {
    const Tensor scores = to((*this)({ids[i], types[i]}), Device::cpu());
    for (const float score : scores.to_vector<float>()) {
      const size_t index = ranking.size();
      if (std::isnan(score)) {
        throw Error(
            fmt::format("rank: the model gave NaN for document {}: the weights are "
                        "damaged, or the dtype is too narrow for them",
                        index));
      }
      ranking.push_back({.index = index, .score = score, .truncated = pairs[index].truncated});
    }
  }
  std::ranges::stable_sort(ranking, std::greater(), &RankedDocument::score);
  return ranking;
}

const Tokenizer& Reranker::tokenizer() const { return impl_->model.tokenizer; }

}  // namespace jagged::models
