#pragma once

#include <jagged/jagged.h>

#include <filesystem>
#include <vector>

#include "bert/config.h"
#include "common/linear.h"

namespace bert {

using common::Linear;

struct LayerNorm {
  jagged::Tensor weight;
  jagged::Tensor bias;
  double eps = 0;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const {
    return jagged::layer_norm(x, weight, bias, {.eps = eps});
  }
};

struct Embeddings {
  jagged::Tensor words;
  // With the first token type's row added, since every token has that type.
  jagged::Tensor positions;
  LayerNorm norm;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& ids) const;
};

struct SelfAttention {
  int64_t heads = 0;
  // The three projections as one.
  Linear query_key_value;
  Linear output;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const;
};

struct Layer {
  SelfAttention attention;
  LayerNorm attention_norm;
  Linear expand;
  Linear contract;
  LayerNorm output_norm;

  jagged::JaggedTensor operator()(const jagged::JaggedTensor& x) const;
};

// BERT on texts of any lengths. Threads may share it.
struct Model {
  // Reads a Hugging Face folder onto the current device, to compute in `dtype`.
  static Model load(const std::filesystem::path& folder,
                    jagged::DType dtype = jagged::DType::float32);

  Config config;
  Embeddings embeddings;
  std::vector<Layer> layers;

  // From token ids [B, j] to the last hidden states, [B, j, hidden_size].
  jagged::JaggedTensor operator()(const jagged::JaggedTensor& ids) const;
};

// BERT with a head that classifies each text, as transformers' BertForSequenceClassification.
struct Classifier {
  static Classifier load(const std::filesystem::path& folder);

  Model model;
  Linear pooler;
  Linear head;

  // From token ids [B, j] to logits, f32[B, labels].
  jagged::Tensor operator()(const jagged::JaggedTensor& ids) const;
};

}  // namespace bert
