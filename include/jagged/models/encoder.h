#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "jagged/dtype.h"
#include "jagged/jagged_tensor.h"
#include "jagged/linear.h"
#include "jagged/models/tokenizer.h"
#include "jagged/tensor.h"

namespace jagged::models {
#pragma GCC visibility push(default)

struct EncoderOptions {
  // What the model computes in.
  DType dtype = DType::float32;
  WeightFormat weights = WeightFormat::floating;
};

// Gives each text one vector, as sentence-transformers does. Threads may share it, and copies share
// their weights.
class Encoder {
 public:
  // The texts, by their names.
  using Prompts = std::map<std::string, std::string>;

  // Reads a Hugging Face folder onto the current device.
  static Encoder load(const std::filesystem::path& folder, const EncoderOptions& options = {});

  // From token ids [B, j] to f32[B, embedding_size], as one batch of a compiled program.
  Tensor operator()(const JaggedTensor& ids) const;
  // From token ids [B, j] to the last layer's [B, j, D], in the model's dtype. It runs
  // eagerly, so compile it with what follows it.
  JaggedTensor hidden_states(const JaggedTensor& ids) const;

  // The same model with another prompt in front of each text. Tokenize with its own tokenizer.
  Encoder with_prompt(std::string_view prompt) const;
  Encoder with_prompt_named(const std::string& name) const;
  // The folder's.
  const Prompts& prompts() const;

  const Tokenizer& tokenizer() const;
  int64_t vocabulary_size() const;
  int64_t embedding_size() const;
  // Whether the folder's last step gives each vector a length of 1.
  bool normalizes() const;

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit Encoder(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

// An encoder with a head that classifies each text, as transformers' ...ForSequenceClassification.
class Classifier {
 public:
  // Reads a Hugging Face folder onto the current device.
  static Classifier load(const std::filesystem::path& folder, const EncoderOptions& options = {});

  // From texts or pairs of texts to f32[B, labels], as one batch of a compiled program.
  Tensor logits(const TokenBatch& batch) const;
  // The same from the ids [B, j] of single texts. It runs eagerly, and may be compiled.
  Tensor operator()(const JaggedTensor& ids) const;

  const Tokenizer& tokenizer() const;

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit Classifier(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

#pragma GCC visibility pop
}  // namespace jagged::models
