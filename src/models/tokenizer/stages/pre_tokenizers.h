#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "src/models/files/settings.h"

// The second stage of a tokenizer, which cuts the text into words. No token spans two words.
namespace jagged::models::tokenizer {

struct Word {
  // Never empty.
  std::string_view text;
  // Whether nothing comes before it in the user's text.
  bool is_first = false;
};

// Says whether to go on, so that a caller who has enough words need not cut the rest.
using WordSink = std::function<bool(Word)>;
// Gives the sink each part of a word. Returns false if the sink stopped it.
using PreTokenizer = std::function<bool(Word, const WordSink&)>;
using PreTokenizers = std::vector<PreTokenizer>;

// tokenizer.json's `pre_tokenizer`.
PreTokenizers read_pre_tokenizers(const Settings& stage);

bool pre_tokenize(Word word, std::span<const PreTokenizer> steps, const WordSink& sink);

// At white space, and around punctuation.
PreTokenizers bert_pre_tokenizers();
// GPT-2's: by a regular expression, and then each byte becomes a printable character.
PreTokenizers byte_level_pre_tokenizers(bool add_prefix_space, bool use_regex = true);
// At white space, and each word begins with ▁ if asked.
PreTokenizers sentence_piece_pre_tokenizers(bool add_prefix_space);

// The byte that a byte-level character stands for.
std::optional<uint8_t> byte_of(char32_t character);

// Where SentencePiece's mark for a space is added in front of a word.
enum class PrependScheme : uint8_t { always, first, never };
PrependScheme read_prepend_scheme(const Settings& metaspace);

}  // namespace jagged::models::tokenizer
