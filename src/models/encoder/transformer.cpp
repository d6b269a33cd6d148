#include "src/models/encoder/transformer.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "src/models/files/model_config.h"
#include "src/models/tokenizer/pipeline.h"

namespace jagged::models::bert {
namespace {

namespace fs = std::filesystem;

// None if the safetensors serve, or if there is no such file.
std::optional<fs::path> onnx_file_for(const Recipe& recipe) {
  const fs::path& folder = recipe.transformer;
  const bool has_weights = fs::exists(folder / "model.safetensors") ||
                           fs::exists(folder / "model.safetensors.index.json");
  if (has_weights && Architecture::find(recipe.config) != nullptr) return std::nullopt;
  for (const fs::path& file : {folder / "onnx/model.onnx", folder / "model.onnx"}) {
    if (fs::exists(file)) return file;
  }
  return std::nullopt;
}

Transformer load_own(const fs::path& folder, Task task, const EncoderOptions& options) {
  const auto model = std::make_shared<const Model>(Model::load(folder, options));
  Transformer result{.vocabulary_size = model->config.vocabulary_size,
                     .max_length = model->config.max_length};
  if (task == Task::classification) {
    result.logits = [model, head = Head::load(folder, model->config)](const Inputs& inputs) {
      return head(model->first_states(inputs));
    };
  } else {
    result.hidden_states = [model](const Inputs& inputs) { return (*model)(inputs); };
    result.first_states = [model](const Inputs& inputs) { return model->first_states(inputs); };
  }
  return result;
}

}  // namespace

Transformer Transformer::load(const Recipe& recipe, const Tokenizer& tokenizer, Task task,
                              const EncoderOptions& options) {
  const tokenizer::Pipeline& pipeline = *impl_of(tokenizer).pipeline;
  const int32_t last = pipeline.largest_id();
  const auto expect_rows = [&](int64_t rows) {
    if (last < rows) return;
    throw FileError(fmt::format("{}: the token {} has id {}, but the model has {} tokens",
                                recipe.transformer.string(), pipeline.token(last), last, rows));
  };
  const std::optional<fs::path> file = onnx_file_for(recipe);
  if (!file) {
    expect_rows(Config::read(recipe.transformer).vocabulary_size);
    return load_own(recipe.transformer, task, options);
  }
  expect_no_adapter(recipe.transformer);
  Transformer result = load_onnx_transformer(*file, task, options);
  result.vocabulary_size = recipe.config["vocab_size"].integer(1, last + 1);
  // The file's own table of positions, if it has one, refuses a text that is too long.
  result.max_length = std::numeric_limits<int32_t>::max();
  expect_rows(result.vocabulary_size);
  return result;
}

// The lengths of a trace or on a GPU are left to the embedding's own check, which does not wait.
void Transformer::check_lengths(const JaggedTensor& ids, int64_t least) const {
  const Ragged& ragged = ids.ragged();
  if (is_tracing() || ragged.device().is_cuda()) return;
  if (ragged.min_seqlen() >= least && ragged.max_seqlen() <= max_length) return;
  for (size_t i = 0; const int64_t length : ragged.lengths().to_vector<int64_t>()) {
    if (length < least || length > max_length) {
      throw InvalidArgument(fmt::format("sequence {} has {} ids, but the model takes {} to {}", i,
                                        length, least, max_length));
    }
    ++i;
  }
}

void expect_one_token_type(const Tokenizer& tokenizer, const fs::path& folder) {
  for (const tokenizer::Template::Part& part :
       impl_of(tokenizer).pipeline->templates.single.parts) {
    if (part.type == 0) continue;
    throw FileError(
        fmt::format("{}: tokenizer.json gives a single text the type_id {}, but jagged "
                    "supports only 0",
                    folder.string(), part.type));
  }
}

JaggedTensor sample_ids(const Tokenizer& tokenizer) {
  return to(tokenizer.with_prompt("").encode_batch({"a"}).ids, current_device());
}

}  // namespace jagged::models::bert
