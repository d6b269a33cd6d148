#include "jagged/models/encoder.h"

#include <fmt/ranges.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <utility>

#include "src/models/encoder/pooling.h"
#include "src/models/encoder/recipe.h"
#include "src/models/encoder/transformer.h"
#include "src/models/encoder/vector_modules.h"
#include "src/models/files/model_files.h"
#include "src/models/tokenizer/pipeline.h"

namespace jagged::models {
namespace {

void expect_embedding_model(const bert::Recipe& recipe) {
  const Settings head = recipe.task_head();
  if (!head.is_set()) return;
  if (head.text().ends_with("ForCausalLM")) {
    head.refuse("so the model generates text; use jagged-generate or models::Decoder");
  }
  head.refuse(
      "so the model gives scores or labels, and no embeddings; for a cross-encoder, use "
      "jagged-serve or models::Reranker");
}

// As sentence-transformers counts them: with the special tokens in front, but not a last one.
int64_t prompt_tokens(const Tokenizer& tokenizer) {
  if (impl_of(tokenizer).prompt.empty()) return 0;
  const TokenIds ids = tokenizer.encode("").ids;
  return std::ssize(ids) -
         (!ids.empty() && impl_of(tokenizer).pipeline->is_special(ids.back()) ? 1 : 0);
}

}  // namespace

// A folder's modules, from token ids to a vector for each text.
class SentenceModel {
 public:
  SentenceModel(const bert::Recipe& recipe, const Tokenizer& tokenizer,
                const EncoderOptions& options)
      : transformer(bert::Transformer::load(recipe, tokenizer, bert::Task::embedding, options)) {
    const std::vector<bert::Module>& modules = recipe.modules;
    if (recipe.lists_modules) {
      if (modules.empty() || modules[0].kind != "Pooling") {
        throw FileError(recipe.transformer.string() +
                        ": in modules.json, the Transformer must be followed by Pooling");
      }
      pooling = bert::Pooling::read(Settings::read(modules[0].folder / "config.json"));
      transformer.sentence_embedding = {};
    }
    Tensor sample = (*this)(bert::sample_ids(tokenizer), 0);
    const auto add = [&](const bert::VectorStep& step) {
      steps_.push_back(step);
      sample = step(sample);
    };
    for (size_t i = 1; i < modules.size(); ++i) {
      add(bert::load_vector_module(modules[i], sample.size(1).value()));
      normalizes = modules[i].kind == "Normalize";
    }
    if (const Settings size = recipe.options["truncate_dim"];
        size.is_set() && size.integer(1) < sample.size(1)) {
      add([kept = size.integer(1)](const Tensor& x) { return contiguous(slice(x, 1, 0, kept)); });
      normalizes = false;
    }
    embedding_size = sample.size(1).value();
  }

  // Pools without each text's first `skipped` tokens.
  Tensor operator()(const JaggedTensor& ids, int64_t skipped) const {
    Tensor vectors = to(pooled({ids}, skipped), DType::float32);
    for (const bert::VectorStep& step : steps_) vectors = step(vectors);
    return vectors;
  }

  bert::Transformer transformer;
  bert::Pooling pooling;
  int64_t embedding_size = 0;
  bool normalizes = false;

 private:
  Tensor pooled(const bert::Inputs& inputs, int64_t skipped) const {
    if (transformer.sentence_embedding) return transformer.sentence_embedding(inputs);
    if (skipped == 0 && pooling.modes == std::vector{bert::PoolingMode::first_token}) {
      return transformer.first_states(inputs);
    }
    return pooling(transformer.hidden_states(inputs), skipped);
  }

  std::vector<bert::VectorStep> steps_;
};

struct Encoder::Impl {
  Impl(const std::shared_ptr<const SentenceModel>& model, const Tokenizer& tokenizer,
       Prompts prompts)
      : model(model),
        tokenizer(tokenizer),
        prompts(std::move(prompts)),
        embed([model, skipped = model->pooling.includes_prompt ? 0 : prompt_tokens(tokenizer)](
                  const JaggedTensor& ids) { return (*model)(ids, skipped); }) {}

  std::shared_ptr<const SentenceModel> model;
  Tokenizer tokenizer;
  Prompts prompts;
  Program<Tensor(const JaggedTensor&)> embed;
};

Encoder::Encoder(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Encoder Encoder::load(const std::filesystem::path& folder, const EncoderOptions& options) {
  expect_float(options.dtype);
  return translating_errors(folder, [&] {
    const auto recipe = bert::Recipe::read(folder);
    expect_embedding_model(recipe);
    const Tokenizer tokenizer = Tokenizer::load(folder);
    bert::expect_one_token_type(tokenizer, folder);
    const auto model = std::make_shared<SentenceModel>(recipe, tokenizer, options);
    return Encoder(std::make_shared<Impl>(model, tokenizer, recipe.prompts));
  });
}

Tensor Encoder::operator()(const JaggedTensor& ids) const {
  impl_->model->transformer.check_lengths(ids, 1);
  return impl_->embed(ids);
}

JaggedTensor Encoder::hidden_states(const JaggedTensor& ids) const {
  impl_->model->transformer.check_lengths(ids, 0);
  return impl_->model->transformer.hidden_states({ids});
}

Encoder Encoder::with_prompt(std::string_view prompt) const {
  return Encoder(
      std::make_shared<Impl>(impl_->model, impl_->tokenizer.with_prompt(prompt), impl_->prompts));
}

Encoder Encoder::with_prompt_named(const std::string& name) const {
  const auto prompt = impl_->prompts.find(name);
  if (prompt != impl_->prompts.end()) return with_prompt(prompt->second);
  std::vector<std::string> names;
  for (const auto& [own, text] : impl_->prompts) names.push_back(own);
  throw InvalidArgument(
      fmt::format("the model has no prompt named {}; it has {}", name,
                  names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

const Encoder::Prompts& Encoder::prompts() const { return impl_->prompts; }
const Tokenizer& Encoder::tokenizer() const { return impl_->tokenizer; }
int64_t Encoder::vocabulary_size() const { return impl_->model->transformer.vocabulary_size; }
int64_t Encoder::embedding_size() const { return impl_->model->embedding_size; }
bool Encoder::normalizes() const { return impl_->model->normalizes; }

}  // namespace jagged::models
