#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/models/encoder.h"
#include "jagged/models/tokenizer.h"
#include "jagged/tensor.h"

namespace jagged::models {
#pragma GCC visibility push(default)

struct RankedDocument {
  // Its place among the documents that were given.
  size_t index = 0;
  float score = 0;
  // Whether it and the query were cut at the model's limit.
  bool truncated = false;
};

// Scores documents for a query, as sentence-transformers' CrossEncoder does. Threads may share it,
// and copies share their weights.
class Reranker {
 public:
  // Reads a Hugging Face folder onto the current device.
  static Reranker load(const std::filesystem::path& folder, const EncoderOptions& options = {});

  // Best first. Equal scores keep their order.
  std::vector<RankedDocument> rank(std::string_view query,
                                   const std::vector<std::string>& documents) const;
  // From tokenized pairs to their scores, f32[B], as one batch of a compiled program.
  Tensor operator()(const TokenBatch& pairs) const;

  const Tokenizer& tokenizer() const;

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit Reranker(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

// Whether the folder's model has a head that scores or labels a whole text or pair. Reads no
// weights.
bool is_cross_encoder(const std::filesystem::path& folder);

#pragma GCC visibility pop
}  // namespace jagged::models
