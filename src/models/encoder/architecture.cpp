#include "src/models/encoder/architecture.h"

#include <algorithm>

namespace jagged::models::bert {
namespace {

constexpr Architecture kArchitectures[] = {
    {.model_type = "bert",
     .prefix = "bert.",
     .head = {.hidden = "bert.pooler.dense", .output = "classifier"}},
    {.model_type = "roberta",
     .prefix = "roberta.",
     .vocabulary_size = 50265,
     .skips_padding = true},
    {.model_type = "xlm-roberta", .prefix = "roberta.", .skips_padding = true},
    {.model_type = "camembert", .prefix = "roberta.", .skips_padding = true},
    {.model_type = "mpnet",
     .prefix = "mpnet.",
     .vocabulary_size = 30527,
     .has_token_types = false,
     .skips_padding = true,
     .reads_padding_id = false,
     .has_relative_bias = true,
     .names = {.query = "attention.attn.q",
               .key = "attention.attn.k",
               .value = "attention.attn.v",
               .output = "attention.attn.o",
               .attention_norm = "attention.LayerNorm"}},
    {.model_type = "distilbert",
     .prefix = "distilbert.",
     .layers = 6,
     .has_token_types = false,
     .has_norm_eps_key = false,
     .keys = {.layers = "n_layers",
              .hidden_size = "dim",
              .heads = "n_heads",
              .intermediate_size = "hidden_dim",
              .activation = "activation"},
     .names = {.layers = "transformer.layer",
               .query = "attention.q_lin",
               .key = "attention.k_lin",
               .value = "attention.v_lin",
               .output = "attention.out_lin",
               .attention_norm = "sa_layer_norm",
               .expand = "ffn.lin1",
               .contract = "ffn.lin2",
               .output_norm = "output_layer_norm"},
     .head = {.hidden = "pre_classifier", .output = "classifier", .has_relu = true}},
};

}  // namespace

const Architecture* Architecture::find(const Settings& config) {
  const auto* found =
      std::ranges::find(kArchitectures, config["model_type"].text(""), &Architecture::model_type);
  return found != std::end(kArchitectures) && config["auto_map"].is_empty() ? found : nullptr;
}

std::optional<int64_t> Architecture::padding_id(const Settings& config) const {
  if (!skips_padding) return std::nullopt;
  return reads_padding_id ? config["pad_token_id"].integer(0, 1) : 1;
}

int64_t Architecture::max_length(const Settings& config) const {
  return table_positions(config) - (padding_id(config).value_or(-1) + 1);
}

}  // namespace jagged::models::bert
