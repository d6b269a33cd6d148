#include "bert/encoder.h"

#include <fmt/format.h>
#include <jagged/jagged.h>

#include <stdexcept>

namespace bert {
namespace {

jagged::Tensor pool(const jagged::JaggedTensor& hidden, Pooling pooling) {
  if (pooling == Pooling::first_token) return first_token(hidden);
  if (pooling == Pooling::max) return max(hidden, jagged::kRaggedDim);
  return mean(hidden, jagged::kRaggedDim);
}

}  // namespace

Tokenizer load_tokenizer(const Recipe& recipe) {
  Vocabulary vocabulary = Vocabulary::read(recipe.transformer);
  vocabulary.rules.lower_case_first |= recipe.lower_case;

  const int64_t rows = Config::read(recipe.transformer).vocabulary_size;
  const auto check = [&](const std::string& token, int32_t id) {
    if (id < rows) return;
    throw std::runtime_error(fmt::format("{}: the token {} has id {}, but the model has {} tokens",
                                         recipe.transformer.string(), token, id, rows));
  };
  for (const auto& [piece, id] : vocabulary.pieces) check(piece, id);
  for (const auto& [text, id] : vocabulary.special_tokens) check(text, id);
  return {std::move(vocabulary), recipe.max_tokens};
}

Encoder Encoder::load(const std::filesystem::path& folder, jagged::DType dtype) {
  expect_embedding_model(folder);
  const Recipe recipe = Recipe::read(folder);
  Tokenizer tokenizer = load_tokenizer(recipe);
  const Model model = Model::load(recipe.transformer, dtype);
  const auto encode = [model, recipe](const jagged::JaggedTensor& ids) {
    const jagged::Tensor pooled = to(pool(model(ids), recipe.pooling), jagged::DType::float32);
    return recipe.normalize ? normalize(pooled) : pooled;
  };
  return {recipe, std::move(tokenizer), model, jagged::compile(encode)};
}

}  // namespace bert
