#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "src/models/files/settings.h"

namespace jagged::models::bert {

// The keys of config.json.
struct ConfigKeys {
  std::string_view layers = "num_hidden_layers";
  std::string_view hidden_size = "hidden_size";
  std::string_view heads = "num_attention_heads";
  std::string_view intermediate_size = "intermediate_size";
  std::string_view activation = "hidden_act";
};

// A layer's modules in a checkpoint.
struct LayerNames {
  std::string_view layers = "encoder.layer";
  std::string_view query = "attention.self.query";
  std::string_view key = "attention.self.key";
  std::string_view value = "attention.self.value";
  std::string_view output = "attention.output.dense";
  std::string_view attention_norm = "attention.output.LayerNorm";
  std::string_view expand = "intermediate.dense";
  std::string_view contract = "output.dense";
  std::string_view output_norm = "output.LayerNorm";
};

// The head that classifies a text from its first token.
struct HeadNames {
  std::string_view hidden = "classifier.dense";
  std::string_view output = "classifier.out_proj";
  // Between the two, in place of tanh.
  bool has_relu = false;
};

// How one of BERT's relatives differs from the others. The numbers are transformers' defaults.
struct Architecture {
  // Null if config.json is of another model, or of one that brings its own code.
  static const Architecture* find(const Settings& config);

  // If set, positions count from one past this id, and skip the tokens that have it.
  std::optional<int64_t> padding_id(const Settings& config) const;
  // The most tokens in a text.
  int64_t max_length(const Settings& config) const;

  std::string_view model_type;
  // Of the encoder's weights, in a checkpoint that has a task's head.
  std::string_view prefix;
  int32_t vocabulary_size = 30522;
  int32_t layers = 12;
  bool has_token_types = true;
  bool skips_padding = false;
  // Or else it is 1, whatever the key says.
  bool reads_padding_id = true;
  bool has_relative_bias = false;
  bool has_norm_eps_key = true;
  ConfigKeys keys = {};
  LayerNames names = {};
  HeadNames head = {};
};

inline int64_t table_positions(const Settings& config) {
  return config["max_position_embeddings"].integer(2, 512);
}

}  // namespace jagged::models::bert
