#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "src/models/tokenizer/stages/normalizers.h"
#include "src/models/tokenizer/stages/pre_tokenizers.h"
#include "src/models/tokenizer/text/trie.h"

namespace jagged::models::tokenizer {

// A token such as [SEP], which is found in the text before the text is cut into words.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  // Left out when ids are decoded.
  bool special = false;
  // Looked for in the normalized text, and not in the text as it was typed.
  bool normalized = false;
  // Not within a word.
  bool single_word = false;
  // It takes in the white space on that side.
  bool lstrip = false;
  bool rstrip = false;
};

class AddedTokenFinder {
 public:
  using IdSink = std::function<bool(int32_t id)>;

  AddedTokenFinder() = default;
  // For the tokens that are `normalized`, or for the others.
  AddedTokenFinder(const std::vector<AddedToken>& all, bool normalized,
                   const std::vector<Normalizer>& normalizers);

  // Passes on the tokens and the text between them, in order. Returns false if a sink stopped it.
  bool split(Word text, const IdSink& on_token, const WordSink& on_text) const;

 private:
  std::vector<AddedToken> tokens_;
  // To places in tokens_.
  Trie trie_;
};

}  // namespace jagged::models::tokenizer
