// Feeds an ONNX file the inputs that Hugging Face's exporters name, and finds its result.

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "src/models/encoder/transformer.h"

namespace jagged::models::bert {
namespace {

class OnnxModel {
 public:
  OnnxModel(const std::filesystem::path& file, const EncoderOptions& options)
      : file_(file), model_(load_onnx(file, {.dtype = options.dtype, .weights = options.weights})) {
    constexpr std::string_view kKnown[] = {"input_ids", "attention_mask", "token_type_ids",
                                           "position_ids"};
    for (const std::string& input : model_.inputs()) {
      if (std::ranges::count(kKnown, input) > 0) continue;
      throw FileError(fmt::format(
          "{} has the input {}, but a tokenizer gives only {}; export it for feature extraction or "
          "classification, or call it yourself with load_onnx",
          file.string(), input, fmt::join(kKnown, ", ")));
    }
  }

  bool has(const std::string& output) const {
    return std::ranges::count(model_.outputs(), output) > 0;
  }

  // The first of these outputs that the file has.
  template <class Result>
  std::function<Result(const Inputs&)> output(const std::vector<std::string>& names) const {
    const auto name = std::ranges::find_first_of(names, model_.outputs());
    if (name == names.end()) {
      throw FileError(fmt::format("{} has the outputs {}, but not {}", file_.string(),
                                  fmt::join(model_.outputs(), ", "), fmt::join(names, " or ")));
    }
    return [*this, name = *name](const Inputs& inputs) {
      const Value value = run(inputs).at(name);
      const auto* result = std::get_if<Result>(&value);
      constexpr bool kPerToken = std::is_same_v<Result, JaggedTensor>;
      if (result != nullptr && result->dim() == (kPerToken ? 3 : 2)) return *result;
      throw FileError(fmt::format("{}: the output {} does not have one vector for each {}",
                                  file_.string(), name, kPerToken ? "token" : "text"));
    };
  }

 private:
  NamedValues run(const Inputs& inputs) const {
    NamedValues values;
    for (const std::string& name : model_.inputs()) {
      if (name == "input_ids") values[name] = inputs.ids;
      if (name == "position_ids") values[name] = position_ids(inputs.ids);
      if (name == "token_type_ids") {
        values[name] = inputs.types ? *inputs.types : zeros_like(inputs.ids);
      }
    }
    return model_.call_by_name(values);
  }

  std::filesystem::path file_;
  Function model_;
};

}  // namespace

Transformer load_onnx_transformer(const std::filesystem::path& file, Task task,
                                  const EncoderOptions& options) {
  const OnnxModel model(file, options);
  Transformer result;
  if (task == Task::classification) {
    result.logits = [logits = model.output<Tensor>({"logits"})](const Inputs& inputs) {
      return to(logits(inputs), DType::float32);
    };
    return result;
  }
  result.hidden_states = model.output<JaggedTensor>({"last_hidden_state", "token_embeddings"});
  result.first_states = [all = result.hidden_states](const Inputs& inputs) {
    return first_token(all(inputs));
  };
  if (model.has("sentence_embedding")) {
    result.sentence_embedding = model.output<Tensor>({"sentence_embedding"});
  }
  return result;
}

}  // namespace jagged::models::bert
