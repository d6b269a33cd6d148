#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "src/models/decoder/generation_config.h"
#include "src/models/decoder/rope.h"

namespace jagged::models::llama {

// A Llama, Mistral, Qwen2, Qwen3 or Phi-3 model's config.json.
struct Config {
  // Throws at any setting that would change the results and is not supported.
  static Config read(const std::filesystem::path& folder);

  int64_t vocabulary_size = 0;
  int64_t max_positions = 0;
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  double norm_eps = 0;
  // The keys that a query sees, its own among them.
  std::optional<int64_t> sliding_window = {};
  Rope rope = {};

  // Whether the checkpoint holds query, key and value as one weight, and gate and up as another.
  bool is_fused = false;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  // Whether each query and key is normalized before it turns.
  bool norms_heads = false;
  bool ties_embeddings = false;
  GenerationConfig generation = {};
};

}  // namespace jagged::models::llama
