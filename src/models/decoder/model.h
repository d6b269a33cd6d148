#pragma once

#include <jagged/jagged.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jagged/models/decoder.h"
#include "src/models/decoder/config.h"
#include "src/models/linear.h"

namespace jagged::models::llama {

struct Projection {
  // As in the checkpoint. Those that share an input are one, such as "...q_proj+k_proj+v_proj".
  std::string name;
  Linear frozen;
  std::optional<Adapter> adapter = {};

  JaggedTensor operator()(const JaggedTensor& x) const;
};

struct RmsNorm {
  Tensor weight;
  double eps = 0;

  JaggedTensor operator()(const JaggedTensor& x) const { return rms_norm(x, weight, {.eps = eps}); }
};

// How a step's queries and keys turn. All layers share it.
struct Rotation {
  Tensor frequencies;
  RotaryOptions options;
};

struct Attention {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  Window window;
  Projection query_key_value;
  Projection output;
  // Qwen3's, with a row of weights for each head of the queries and the keys.
  std::optional<RmsNorm> head_norm = {};

  // Appends x's keys and values to `kv`, and attends to all that it then holds. Without one, x
  // attends to itself.
  JaggedTensor operator()(const JaggedTensor& x, const Rotation& rotation,
                          const std::optional<PagedKV>& kv) const;
};

struct FeedForward {
  Projection gate_up;
  Projection down;

  JaggedTensor operator()(const JaggedTensor& x) const;
};

struct Layer {
  RmsNorm attention_norm;
  Attention attention;
  RmsNorm feed_forward_norm;
  FeedForward feed_forward;

  std::array<Projection*, 4> projections() {
    return {&attention.query_key_value, &attention.output, &feed_forward.gate_up,
            &feed_forward.down};
  }
};

// The next tokens of some sequences: whole prompts, chunks and single tokens in any mix.
struct Model {
  // Reads a Hugging Face folder onto the current device.
  static Model load(const std::filesystem::path& folder, const DecoderOptions& options = {});

  Config config;
  DType dtype = DType::float32;
  Table embeddings;
  Tensor short_frequencies;
  Tensor long_frequencies;
  std::vector<Layer> layers;
  RmsNorm norm;
  // From hidden states to logits.
  Linear head;

  // On the current device, with at least this many slots.
  PagedKVCache make_cache(int64_t tokens) const;
  static constexpr int64_t kPageSize = 16;

  // From token ids [B, j] to the last hidden states. `kv` has all layers, and room for the ids.
  // `whole_lengths`, [B], counts the chunks still to come too, and chooses LongRoPE's factors.
  JaggedTensor operator()(const JaggedTensor& ids, const std::optional<PagedKV>& kv,
                          const Tensor& whole_lengths) const;
  // For whole sequences, without a cache.
  JaggedTensor operator()(const JaggedTensor& ids) const {
    return (*this)(ids, std::nullopt, to(ids.lengths(), ids.device()));
  }

  // A model that shares this one's weights. Throws if an adapter names no projection.
  Model with(const Adapters& adapters) const;
};

}  // namespace jagged::models::llama

struct jagged::models::Decoder::Impl {
  llama::Model model;
};
