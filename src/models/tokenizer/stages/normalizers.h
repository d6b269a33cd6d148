#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "src/models/files/settings.h"

// The first stage of a tokenizer, which cleans the text.
namespace jagged::models::tokenizer {

using Normalizer = std::function<std::string(std::string_view text)>;

// tokenizer.json's `normalizer`.
std::vector<Normalizer> read_normalizers(const Settings& stage);

std::string normalize(std::string_view text, const std::vector<Normalizer>& normalizers);

std::string lower_case(std::string_view text);

struct BertRules {
  bool clean = true;
  // Makes each CJK ideograph a word.
  bool split_ideographs = true;
  bool strip_accents = true;
  bool lower_case = true;
};

BertRules read_bert_rules(const Settings& lower_case, const Settings& strip_accents,
                          const Settings& split_ideographs);
Normalizer bert_normalizer(const BertRules& rules);

struct UnicodeForm {
  bool compatibility = false;
  bool composed = false;
};

std::string in_form(std::string_view text, UnicodeForm form);

// SentencePiece's table of replacements, in base64.
Normalizer precompiled_normalizer(const Settings& charsmap);

}  // namespace jagged::models::tokenizer
