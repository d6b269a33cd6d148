#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "jagged/models/tokenizer.h"
#include "src/models/files/settings.h"
#include "src/models/tokenizer/subwords/vocabulary.h"

// The third stage of a tokenizer, which cuts each word into tokens of the vocabulary.
namespace jagged::models::tokenizer {

using SubwordModel = std::function<void(std::string_view word, TokenIds& appended)>;
using SharedVocabulary = std::shared_ptr<const Vocabulary>;

struct WordPieceOptions {
  int32_t unknown = 0;
  // Of a token that continues a word.
  std::string prefix = "##";
  // In characters. A longer word is unknown.
  int64_t longest_word = 100;
};

SubwordModel word_piece(const SharedVocabulary& vocabulary, const WordPieceOptions& options);

// These take tokenizer.json's `model`.
SubwordModel unigram(const SharedVocabulary& vocabulary, const Settings& model);
SubwordModel byte_pair(const SharedVocabulary& vocabulary, const Settings& model);

// From GPT-2's merges.txt.
SubwordModel byte_pair(const SharedVocabulary& vocabulary, const std::filesystem::path& merges);

}  // namespace jagged::models::tokenizer
