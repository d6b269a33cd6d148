#include "src/models/decoder/config.h"

#include <algorithm>
#include <string>

#include "src/models/files/model_config.h"
#include "src/models/files/settings.h"

namespace jagged::models::llama {
namespace {

// What transformers takes for a key that is absent.
struct Defaults {
  int32_t vocabulary_size = 32000;
  int32_t max_positions = 0;
  int32_t layers = 32;
  int32_t hidden_size = 4096;
  int32_t intermediate_size = 0;
  int32_t heads = 32;
  // Or else as many as there are heads.
  std::optional<int32_t> kv_heads = {};
  // Or else what the heads leave of the hidden size.
  std::optional<int64_t> head_size = {};
  double norm_eps = 1e-6;
};

bool is_qwen(const std::string& type) { return type == "qwen2" || type == "qwen3"; }

Defaults defaults_of(const std::string& type) {
  if (type == "llama") return {.max_positions = 2048, .intermediate_size = 11008};
  if (type == "mistral")
    return {.max_positions = 131072, .intermediate_size = 14336, .kv_heads = 8};
  if (is_qwen(type)) {
    return {.vocabulary_size = 151936,
            .max_positions = 32768,
            .intermediate_size = 22016,
            .kv_heads = 32,
            .head_size = type == "qwen3" ? std::optional<int64_t>(128) : std::nullopt};
  }
  return {.vocabulary_size = 32064,
          .max_positions = 4096,
          .hidden_size = 3072,
          .intermediate_size = 8192,
          .norm_eps = 1e-5};
}

// Besides its own keys, a model of transformers obeys these, through its masks and its cache.
void expect_plain_decoder(const Settings& json) {
  json["hidden_act"].expect({R"("silu")", R"("swish")"});
  json["is_causal"].expect({"true"});
  json["is_encoder_decoder"].expect({"false"});
  for (const auto key :
       {"attention_chunk_size", "kv_sharing_modes", "text_config", "decoder", "generator"}) {
    json[key].expect_empty();
  }
  for (const Settings& name : json["architectures"].items()) {
    if (name.text().find("For") == std::string::npos || name.text().ends_with("ForCausalLM"))
      continue;
    name.refuse(
        "but this decoder runs only a model for generation, whose name ends in ForCausalLM");
  }
}

std::optional<int64_t> read_window(const Settings& json, const std::string& type,
                                   const Config& config) {
  const Settings window = json["sliding_window"];
  const bool has_default = !window.is_present() && (type == "mistral" || is_qwen(type));
  if (is_qwen(type) && !json["use_sliding_window"].flag(false)) return std::nullopt;
  if (!window.is_set() && !has_default) return std::nullopt;
  const int64_t size = window.integer(1, 4096);
  if (type == "mistral" || type == "phi3") return size;
  if (size >= config.max_positions) return std::nullopt;
  // In transformers its cache would slide, and its mask would not.
  if (type == "llama") window.refuse("but a llama model has no window");
  if (json["layer_types"].is_set() || json["max_window_layers"].integer(0, 28) >= config.layers) {
    return std::nullopt;
  }
  json["use_sliding_window"].refuse("but this decoder supports a Qwen model only without a window");
}

void expect_like_layers(const Settings& json, const Config& config) {
  const bool sees_all =
      json["sliding_window"].number(0) >= static_cast<double>(config.max_positions);
  for (const Settings& kind : json["layer_types"].items()) {
    if (sees_all && (kind.text() == "sliding_attention" || kind.text() == "full_attention"))
      continue;
    kind.expect({config.sliding_window ? R"("sliding_attention")" : R"("full_attention")"});
  }
}

// Only Llama and Qwen3 have keys for them.
void read_biases(const Settings& json, const std::string& type, Config& config) {
  config.has_output_bias =
      (type == "llama" || type == "qwen3") && json["attention_bias"].flag(false);
  config.has_qkv_bias = config.has_output_bias || type == "qwen2";
  config.has_mlp_bias = type == "llama" && json["mlp_bias"].flag(false);
}

void read_heads(const Settings& json, const Defaults& defaults, Config& config) {
  const Settings heads = json["num_attention_heads"];
  const Settings kv_heads = json["num_key_value_heads"];
  const int32_t all = heads.integer(1, defaults.heads);
  config.heads = all;
  config.kv_heads =
      kv_heads.integer(1, kv_heads.is_present() ? all : defaults.kv_heads.value_or(all));
  if (config.heads % config.kv_heads != 0) {
    kv_heads.refuse("which does not divide num_attention_heads");
  }
  const Settings size = json["head_dim"];
  config.head_size = size.is_set() ? size.integer(1)
                                   : defaults.head_size.value_or(config.hidden_size / config.heads);
  if (config.head_size < 2 || config.head_size > 256) {
    size.or_else(heads).refuse("so the head size is not between 2 and 256");
  }
}

}  // namespace

Config Config::read(const std::filesystem::path& folder) {
  const Settings json = read_model_config(folder);
  const std::string type = json["model_type"].text();
  json["model_type"].expect(
      {R"("llama")", R"("mistral")", R"("qwen2")", R"("qwen3")", R"("phi3")"});
  expect_plain_decoder(json);

  const Defaults defaults = defaults_of(type);
  Config config{
      .vocabulary_size = json["vocab_size"].integer(1, defaults.vocabulary_size),
      .max_positions = json["max_position_embeddings"].integer(1, defaults.max_positions),
      .layers = json["num_hidden_layers"].integer(1, defaults.layers),
      .hidden_size = json["hidden_size"].integer(1, defaults.hidden_size),
      .intermediate_size = json["intermediate_size"].integer(1, defaults.intermediate_size),
      .norm_eps = json["rms_norm_eps"].number(defaults.norm_eps),
      .is_fused = type == "phi3",
      .norms_heads = type == "qwen3",
      .ties_embeddings = json["tie_word_embeddings"].flag(false),
      .generation = GenerationConfig::read(folder)};
  if (config.norm_eps < 0) json["rms_norm_eps"].refuse("but must not be negative");
  read_heads(json, defaults, config);
  read_biases(json, type, config);
  config.rope = Rope::read(json, config.head_size, config.max_positions, type == "phi3");
  config.max_positions = std::max(config.max_positions, config.rope.extended_positions);
  config.sliding_window = read_window(json, type, config);
  expect_like_layers(json, config);
  return config;
}

}  // namespace jagged::models::llama
