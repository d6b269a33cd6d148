#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/models/tokenizer.h"
#include "src/models/tokenizer/stages/added_tokens.h"
#include "src/models/tokenizer/stages/detokenizers.h"
#include "src/models/tokenizer/stages/normalizers.h"
#include "src/models/tokenizer/stages/pre_tokenizers.h"
#include "src/models/tokenizer/stages/templates.h"
#include "src/models/tokenizer/subwords/subwords.h"

namespace jagged::models::tokenizer {

// The stages of a tokenizer, as Hugging Face's tokenizers has them. Threads may share it.
struct Pipeline {
  // Throws at a setting that would give other ids. With `lower_case_first`, the text is put in
  // lower case before all else, as sentence-transformers may ask.
  static Pipeline read(const std::filesystem::path& folder, bool lower_case_first);

  // Without the template's tokens. Once it has more than `enough`, it may stop.
  TokenIds encode(std::string_view text, int64_t enough) const;
  // Without special tokens.
  std::string decode(std::span<const int32_t> ids) const;

  // Empty if no token has the id.
  std::string_view token(int32_t id) const;
  int32_t largest_id() const;
  bool is_special(int32_t id) const;

  SharedVocabulary vocabulary;
  std::map<int32_t, AddedToken> added_tokens;

  AddedTokenFinder typed_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokenFinder normalized_tokens;
  PreTokenizers pre_tokenizers;
  SubwordModel subwords;
  Templates templates;
  std::vector<Detokenizer> detokenizers;

  // Whether a text that is too long loses its start, and not its end.
  bool truncates_left = false;

 private:
  TokenIds run_stages(std::string_view text, int64_t enough) const;
};

}  // namespace jagged::models::tokenizer

struct jagged::models::Tokenizer::Impl {
  std::shared_ptr<const tokenizer::Pipeline> pipeline;
  int64_t max_tokens = 0;
  std::string prompt;
};
