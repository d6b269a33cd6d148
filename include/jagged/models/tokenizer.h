#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/jagged_tensor.h"

namespace jagged::models {
#pragma GCC visibility push(default)

using TokenIds = std::vector<int32_t>;

// A text or a pair of texts, as the model takes it.
struct Tokens {
  // With the special tokens, such as [CLS] and [SEP].
  TokenIds ids;
  // For each id. BERT gives the second text of a pair type 1.
  std::vector<int32_t> types;
  // Whether it was cut at the model's limit.
  bool truncated = false;
};

struct TokenBatch {
  static TokenBatch of(std::span<const Tokens> texts);

  // Both i32[texts, j], on the CPU.
  JaggedTensor ids;
  JaggedTensor types;
  // How many texts were cut at the model's limit.
  int64_t truncated = 0;
};

struct PairOptions {
  // Each document is first cut to this, which does not count as `truncated`.
  std::optional<int64_t> max_document_tokens = {};
};

// From UTF-8 text to the ids that Hugging Face's tokenizers gives, and back: WordPiece, Unigram or
// BPE. Threads may share it, and copies share their vocabulary.
class Tokenizer {
 public:
  // Reads a Hugging Face folder, which need not have the weights.
  static Tokenizer load(const std::filesystem::path& folder);

  Tokens encode(std::string_view text) const;
  TokenBatch encode_batch(const std::vector<std::string>& texts) const;
  // Each line of the file is a text, blank or not.
  TokenBatch encode_lines(const std::filesystem::path& file) const;
  // The query joined with each document. Of a pair that is too long, the longer text is cut first.
  std::vector<Tokens> encode_pairs(std::string_view query,
                                   const std::vector<std::string>& documents,
                                   const PairOptions& options = {}) const;

  // Leaves out special tokens, and ids that no token has.
  std::string decode(const TokenIds& ids) const;

  // The model's limit, which counts the special tokens.
  int64_t max_tokens() const;
  // Whether a text past the limit loses its start, and not its end.
  bool truncates_left() const;
  Tokenizer with_max_tokens(int64_t limit) const;
  // One that puts this in front of each text or query, in place of the folder's default prompt.
  Tokenizer with_prompt(std::string_view prompt) const;

  struct [[gnu::visibility("hidden")]] Impl;

 private:
  friend const Impl& impl_of(const Tokenizer& x) { return *x.impl_; }
  explicit Tokenizer(Impl impl);

  std::shared_ptr<const Impl> impl_;
};

#pragma GCC visibility pop
}  // namespace jagged::models
