#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/models/tokenizer.h"
#include "src/models/files/settings.h"
#include "src/models/tokenizer/text/trie.h"

namespace jagged::models::tokenizer {

// The tokens of a subword model, and their ids.
class Vocabulary {
 public:
  // From an object that gives each token its id, or Unigram's list of tokens and their scores.
  static Vocabulary read(const Settings& listed);
  // From BERT's vocab.txt.
  static Vocabulary read_lines(const std::filesystem::path& file);

  // By id. One that no token has is empty.
  const std::vector<std::string>& tokens() const { return tokens_; }
  // How many differ.
  int32_t count() const { return count_; }
  const Trie& trie() const { return trie_; }

  // Refuses `source`, which names the token, if there is none.
  int32_t id_of(const std::string& token, const Settings& source) const;
  // Appends a token such as <0x0A> for each byte, if it has them all.
  bool append_bytes(std::string_view text, TokenIds& ids) const;

 private:
  using Entries = std::vector<std::pair<std::string, int32_t>>;

  explicit Vocabulary(const Entries& entries);

  std::vector<std::string> tokens_;
  Trie trie_;
  int32_t count_ = 0;
};

}  // namespace jagged::models::tokenizer
