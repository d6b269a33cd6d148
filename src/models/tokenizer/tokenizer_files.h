#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "src/models/files/settings.h"
#include "src/models/tokenizer/stages/added_tokens.h"
#include "src/models/tokenizer/subwords/vocabulary.h"

namespace jagged::models::tokenizer {

// For the encoders' own classes, transformers takes only the tokens from tokenizer.json, and builds
// the stages from the options in tokenizer_config.json. Any other is as tokenizer.json describes
// it.
enum class TokenizerClass : uint8_t { described, bert, mpnet, roberta, xlm_roberta, t5 };

// The tokenizer's JSON files, in the order in which transformers lets them override each other.
struct TokenizerFiles {
  explicit TokenizerFiles(const std::filesystem::path& folder);

  Settings option(std::string_view key) const {
    return special_tokens_map[key].is_present() ? special_tokens_map[key] : config[key];
  }

  // The text of a role such as "cls_token": the folder's, or else the class's. Empty if none.
  std::string token_for(std::string_view role) const;
  // Whether transformers gives the model the token types.
  bool has_token_types() const;
  // With the ids that transformers gives them.
  std::vector<AddedToken> read_added_tokens(const Vocabulary& vocabulary) const;

  std::filesystem::path folder;
  // tokenizer_config.json.
  Settings config;
  // tokenizer.json.
  Settings description;
  Settings special_tokens_map;
  Settings added_tokens;
  // Without "Fast". Empty if the folder names none.
  std::string class_name;
  TokenizerClass kind = TokenizerClass::described;
};

}  // namespace jagged::models::tokenizer
