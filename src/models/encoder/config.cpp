#include "src/models/encoder/config.h"

#include <string>

#include "src/models/files/model_config.h"

namespace jagged::models::bert {
namespace {

Activation read_activation(const Settings& name) {
  name.expect({R"("gelu")", R"("gelu_python")", R"("gelu_new")", R"("gelu_fast")",
               R"("gelu_accurate")", R"("gelu_pytorch_tanh")", R"("gelu_python_tanh")",
               R"("relu")"});
  const std::string text = name.text("gelu");
  if (text == "gelu" || text == "gelu_python") return Activation::gelu;
  return text == "relu" ? Activation::relu : Activation::gelu_tanh;
}

// With either of these, transformers gives a padded text another result than it does alone.
void expect_masked_right_padding(const std::filesystem::path& folder) {
  const Settings tokenizer = Settings::read_if_present(folder / "tokenizer_config.json");
  tokenizer["padding_side"].expect({R"("right")"});
  const Settings inputs = tokenizer["model_input_names"];
  if (inputs.is_set() && !inputs.contains("attention_mask")) {
    inputs.refuse("so the model would see padding, which this encoder never adds");
  }
}

}  // namespace

Config Config::read(const std::filesystem::path& folder) {
  const Settings json = read_model_config(folder);
  const Architecture* kind = Architecture::find(json);
  if (kind == nullptr) {
    json["model_type"].refuse(
        "but only bert, distilbert, roberta, xlm-roberta, camembert and mpnet load from "
        "safetensors; any "
        "other model needs an onnx/model.onnx in its folder");
  }
  json["position_embedding_type"].expect({R"("absolute")"});
  json["is_decoder"].expect({"false"});
  json["is_causal"].expect({"false"});
  expect_masked_right_padding(folder);

  const ConfigKeys& keys = kind->keys;
  const Settings eps = kind->has_norm_eps_key ? json["layer_norm_eps"] : Settings();
  const Config config{
      .architecture = kind,
      .vocabulary_size = json["vocab_size"].integer(1, kind->vocabulary_size),
      .positions = table_positions(json),
      .max_length = kind->max_length(json),
      .padding_id = kind->padding_id(json),
      .token_types = kind->has_token_types ? json["type_vocab_size"].integer(1, 2) : 0,
      .layers = json[keys.layers].integer(0, kind->layers),
      .hidden_size = json[keys.hidden_size].integer(1, 768),
      .heads = json[keys.heads].integer(1, 12),
      .intermediate_size = json[keys.intermediate_size].integer(1, 3072),
      .relative_buckets =
          kind->has_relative_bias ? json["relative_attention_num_buckets"].integer(32, 32) : 0,
      .layer_norm_eps = eps.number(1e-12),
      .activation = read_activation(json[keys.activation])};
  if (config.hidden_size % config.heads != 0) {
    json[keys.heads].refuse("which does not divide " + std::string(keys.hidden_size));
  }
  if (config.layer_norm_eps < 0) eps.refuse("but must not be negative");
  return config;
}

}  // namespace jagged::models::bert
