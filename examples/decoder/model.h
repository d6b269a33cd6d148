#pragma once

#include <jagged/jagged.h>

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/linear.h"
#include "decoder/config.h"

namespace decoder {

using common::Linear;

// A low-rank change of a weight [N, K]: its two factors, [rank, K] and then [N, rank].
using Adapter = std::pair<jagged::Tensor, jagged::Tensor>;
// By the names of their projections.
using Adapters = std::map<std::string, Adapter>;

struct Projection {
  // As in the checkpoint. Those that share an input are one, such as "...q_proj+k_proj+v_proj".
  std::string name;
  Linear frozen;
  std::optional<Adapter> adapter = {};

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const;
};

struct RmsNorm {
  jagged::Tensor weight;
  double eps = 0;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const {
    return jagged::rms_norm(x, weight, {.eps = eps});
  }
};

// How a step's queries and keys turn. All layers share it.
struct Rotation {
  jagged::Tensor frequencies;
  jagged::RotaryOptions options;
};

struct Attention {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  jagged::Window window;
  Projection query_key_value;
  Projection output;

  // Appends x's keys and values to `kv`, and attends to all that it then holds. Without one, x
  // attends to itself.
  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x, const Rotation& rotation,
                                  const std::optional<jagged::PagedKV>& kv) const;
};

struct FeedForward {
  Projection gate_up;
  Projection down;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const;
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
  // Reads a Hugging Face folder onto the current device, to compute in `dtype` or, if that is
  // none, in the one that its matrices are stored in.
  static Model load(const std::filesystem::path& folder,
                    std::optional<jagged::DType> dtype = jagged::DType::float32);

  Config config;
  jagged::DType dtype = jagged::DType::float32;
  jagged::Tensor embeddings;
  jagged::Tensor short_frequencies;
  jagged::Tensor long_frequencies;
  std::vector<Layer> layers;
  RmsNorm norm;
  // From hidden states to logits.
  Linear head;

  // On the current device, with at least this many slots.
  jagged::PagedKVCache make_cache(int64_t tokens) const;
  static constexpr int64_t kPageSize = 16;

  // From token ids [B, j] to the last hidden states. `kv` has all layers, and room for the ids.
  // `whole_lengths`, [B], counts the chunks still to come too, and chooses LongRoPE's factors.
  jagged::JaggedTensor operator()(const jagged::JaggedTensor& ids,
                                  const std::optional<jagged::PagedKV>& kv,
                                  const jagged::Tensor& whole_lengths) const;
  // For whole sequences, without a cache.
  jagged::JaggedTensor operator()(const jagged::JaggedTensor& ids) const {
    return (*this)(ids, std::nullopt, to(ids.lengths(), ids.device()));
  }

  // A model that shares this one's weights. Throws if an adapter names no projection.
  Model with(const Adapters& adapters) const;
};

}  // namespace decoder
