#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "jagged/dtype.h"
#include "jagged/jagged_tensor.h"
#include "jagged/linear.h"
#include "jagged/tensor.h"

namespace jagged::models {
#pragma GCC visibility push(default)

// A low-rank change of a weight [N, K]: its two factors, [rank, K] and then [N, rank].
using Adapter = std::pair<Tensor, Tensor>;
// By the names of their projections.
using Adapters = std::map<std::string, Adapter>;

// What a prompt must keep within.
struct DecoderLimits {
  // Reads no weights, so that prompts can be checked before a large model is loaded.
  static DecoderLimits read(const std::filesystem::path& folder);

  int64_t vocabulary_size = 0;
  int64_t max_positions = 0;
};

struct DecoderOptions {
  // What the model computes in or, if none, the dtype that its matrices are stored in.
  std::optional<DType> dtype = DType::float32;
  WeightFormat weights = WeightFormat::floating;
};

// A Llama, Mistral, Qwen or Phi-3 model. A Scheduler generates with it, and a Trainer adapts it.
// Threads may share it, and copies share their weights.
class Decoder {
 public:
  // Reads a Hugging Face folder onto the current device.
  static Decoder load(const std::filesystem::path& folder, const DecoderOptions& options = {});

  // From whole sequences' token ids [B, j] to the logits of the token that follows each,
  // [B, j, vocabulary_size]. It runs eagerly, and may be compiled.
  JaggedTensor logits(const JaggedTensor& ids) const;

  // A model that shares this one's weights. Throws if an adapter names no projection.
  Decoder with(const Adapters& adapters) const;

  DType dtype() const;

  struct [[gnu::visibility("hidden")]] Impl;

 private:
  friend const Impl& impl_of(const Decoder& x) { return *x.impl_; }
  explicit Decoder(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

#pragma GCC visibility pop
}  // namespace jagged::models
