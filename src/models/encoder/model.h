#pragma once

#include <jagged/jagged.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "jagged/models/encoder.h"
#include "src/models/encoder/config.h"
#include "src/models/linear.h"

namespace jagged::models::bert {

// [B, j] each. Without types, every token has the first.
struct Inputs {
  JaggedTensor ids;
  std::optional<JaggedTensor> types = {};
};

struct LayerNorm {
  Tensor weight;
  Tensor bias;
  double eps = 0;

  template <class AnyTensor>
  AnyTensor operator()(const AnyTensor& x) const {
    return layer_norm(x, weight, bias, {.eps = eps});
  }
};

struct Embeddings {
  Table words;
  // With the first type's row added, so that a single text needs no third table.
  Tensor positions;
  // Less the first type's row.
  std::optional<Tensor> types;
  std::optional<int64_t> padding_id;
  LayerNorm norm;

  JaggedTensor operator()(const Inputs& inputs) const;
};

struct Layer {
  int64_t heads = 0;
  // The three projections as one.
  Linear query_key_value;
  Linear output;
  LayerNorm attention_norm;
  Linear expand;
  Linear contract;
  LayerNorm output_norm;

  JaggedTensor attend(const JaggedTensor& x, const AttentionOptions& options) const;
  // The rest of the layer, which takes each token by itself.
  template <class AnyTensor>
  AnyTensor finish(const AnyTensor& x, const AnyTensor& attended) const;
};

// BERT or one of its relatives, on texts of any lengths. Threads may share it.
struct Model {
  // Reads a Hugging Face folder onto the current device.
  static Model load(const std::filesystem::path& folder, const EncoderOptions& options = {});

  Config config;
  Embeddings embeddings;
  // With MPNet's bias for each distance, which all layers share.
  AttentionOptions attention;
  std::vector<Layer> layers;

  // The last hidden states, [B, j, hidden_size].
  JaggedTensor operator()(const Inputs& inputs) const;
  // Those of each text's first token, [B, hidden_size], which spares most of the last layer.
  Tensor first_states(const Inputs& inputs) const;
};

// Classifies each text from its first token, as transformers' ...ForSequenceClassification.
struct Head {
  static Head load(const std::filesystem::path& folder, const Config& config);

  Linear hidden;
  bool has_relu = false;
  Linear output;

  // To logits, f32[B, labels].
  Tensor operator()(const Tensor& first_states) const;
};

}  // namespace jagged::models::bert
