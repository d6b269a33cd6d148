#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <functional>

#include "jagged/models/encoder.h"
#include "jagged/models/tokenizer.h"
#include "src/models/encoder/model.h"
#include "src/models/encoder/recipe.h"

namespace jagged::models::bert {

enum class Task : uint8_t { embedding, classification };

// A folder's network: our own BERT on its safetensors, or else its ONNX file.
struct Transformer {
  // Onto the current device. Throws if the tokenizer has ids that the network lacks.
  static Transformer load(const Recipe& recipe, const Tokenizer& tokenizer, Task task,
                          const EncoderOptions& options);

  // Throws unless each text has from `least` ids to as many as the network takes.
  void check_lengths(const JaggedTensor& ids, int64_t least) const;

  // For embedding: the last hidden states of all tokens, and of each text's first.
  std::function<JaggedTensor(const Inputs&)> hidden_states = {};
  std::function<Tensor(const Inputs&)> first_states = {};
  // Set if the ONNX file does its own pooling.
  std::function<Tensor(const Inputs&)> sentence_embedding = {};
  // For classification: f32[B, labels].
  std::function<Tensor(const Inputs&)> logits = {};

  int64_t vocabulary_size = 0;
  int64_t max_length = 0;
};

// The part of `load` for an ONNX file.
Transformer load_onnx_transformer(const std::filesystem::path& file, Task task,
                                  const EncoderOptions& options);

// Throws if a single text has other token types than the first, which ids alone would lose.
void expect_one_token_type(const Tokenizer& tokenizer, const std::filesystem::path& folder);

// A short text on the current device, which shows the sizes of a model's results.
JaggedTensor sample_ids(const Tokenizer& tokenizer);

}  // namespace jagged::models::bert
