#include "decoder/config.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "common/model_files.h"
#include "common/settings.h"

namespace decoder {
namespace {

using common::Settings;

// They concern training, tokenizers or other programs, and change nothing here.
constexpr std::string_view kKeysWithoutEffect[] = {"_attn_implementation",
                                                   "_attn_implementation_autoset",
                                                   "_flash_attn_2_enabled",
                                                   "_name_or_path",
                                                   "attention_dropout",
                                                   "bos_token_id",
                                                   "dtype",
                                                   "embd_pdrop",
                                                   "initializer_range",
                                                   "is_llama_config",
                                                   "max_length",
                                                   "max_sequence_length",
                                                   "max_window_layers",
                                                   "output_attentions",
                                                   "output_hidden_states",
                                                   "pad_token_id",
                                                   "pretraining_tp",
                                                   "resid_pdrop",
                                                   "return_dict",
                                                   "torch_dtype",
                                                   "transformers.js_config",
                                                   "transformers_version",
                                                   "unsloth_fixed",
                                                   "unsloth_version",
                                                   "use_cache"};

void expect_plain_decoder(const Settings& json, const std::string& type) {
  json["hidden_act"].expect({R"("silu")"});
  for (const auto key : {"rope_interleaved", "use_mrope", "lm_head_bias"}) {
    json[key].expect({"false"});
  }
  for (const auto key : {"full_attn_mod", "interpolate_factor"}) json[key].expect({"1"});
  for (const Settings& name : json["architectures"].items()) {
    name.expect({R"("LlamaForCausalLM")", R"("MistralForCausalLM")", R"("Qwen2ForCausalLM")",
                 R"("Phi3ForCausalLM")"});
  }
  // Phi-3 came with its own code before transformers had it.
  for (const Settings& code : json["auto_map"].items()) {
    if (type == "phi3" &&
        (code.key() == "AutoTokenizer" || code.text().find("_phi3.Phi3") != std::string::npos)) {
      continue;
    }
    code.refuse("so the model needs code of its own");
  }
}

std::optional<int64_t> read_window(const Settings& json, const std::string& type) {
  const Settings window = json["sliding_window"];
  if (type == "qwen2") {
    json["use_sliding_window"].expect({"false"});
    for (const Settings& kind : json["layer_types"].items()) kind.expect({R"("full_attention")"});
    return std::nullopt;
  }
  if (type == "mistral" && !window.is_present()) return 4096;
  if (!window.is_set()) return std::nullopt;
  if (type == "llama") window.refuse("but a llama model has no window");
  return window.integer(1);
}

void read_biases(const Settings& json, const std::string& type, Config& config) {
  if (type != "llama") {
    for (const auto key : {"attention_bias", "mlp_bias"}) json[key].expect({"false"});
  }
  config.has_output_bias = json["attention_bias"].flag(false);
  config.has_qkv_bias = config.has_output_bias || type == "qwen2";
  config.has_mlp_bias = json["mlp_bias"].flag(false);
}

void read_heads(const Settings& json, Config& config) {
  const Settings heads = json["num_attention_heads"];
  const Settings kv_heads = json["num_key_value_heads"].or_else(heads);
  config.heads = heads.integer(1);
  config.kv_heads = kv_heads.integer(1);
  if (config.heads % config.kv_heads != 0) {
    kv_heads.refuse("which does not divide num_attention_heads");
  }
  const Settings size = json["head_dim"];
  config.head_size = size.is_set() ? size.integer(1) : config.hidden_size / config.heads;
  if (config.head_size < 2 || config.head_size > 256) {
    size.or_else(heads).refuse("so the head size is not between 2 and 256");
  }
}

std::vector<int32_t> read_end_tokens(const Settings& ids) {
  if (ids.is_set() && !ids.is_list()) return {ids.integer(0)};
  std::vector<int32_t> tokens;
  for (const Settings& id : ids.items()) tokens.push_back(id.integer(0));
  return tokens;
}

}  // namespace

Config Config::read(const std::filesystem::path& folder) {
  common::expect_folder(folder);
  const Settings json = Settings::read(folder / "config.json");
  const std::string type = json["model_type"].text();
  json["model_type"].expect({R"("llama")", R"("mistral")", R"("qwen2")", R"("phi3")"});
  expect_plain_decoder(json, type);

  // The first Llama's files leave it to transformers' default.
  const Settings positions = json["max_position_embeddings"];
  Config config{
      .vocabulary_size = json["vocab_size"].integer(1),
      .max_positions = type == "llama" && !positions.is_present() ? 2048 : positions.integer(1),
      .layers = json["num_hidden_layers"].integer(1),
      .hidden_size = json["hidden_size"].integer(1),
      .intermediate_size = json["intermediate_size"].integer(1),
      .norm_eps = json["rms_norm_eps"].number(type == "phi3" ? 1e-5 : 1e-6),
      .sliding_window = read_window(json, type),
      .is_fused = type == "phi3",
      .ties_embeddings = json["tie_word_embeddings"].flag(false)};
  if (config.norm_eps < 0) json["rms_norm_eps"].refuse("but must not be negative");
  read_heads(json, config);
  read_biases(json, type, config);
  config.rope = Rope::read(json, config.head_size, type == "phi3");
  const Settings generation = Settings::read_if_present(folder / "generation_config.json");
  config.end_tokens = read_end_tokens(generation["eos_token_id"].or_else(json["eos_token_id"]));

  for (const Settings& setting : json.unread_items()) {
    if (std::ranges::count(kKeysWithoutEffect, setting.key()) == 0) {
      setting.refuse("but this program does not support that setting");
    }
  }
  return config;
}

}  // namespace decoder
