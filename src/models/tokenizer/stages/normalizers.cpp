#include "src/models/tokenizer/stages/normalizers.h"

#include "src/models/tokenizer/stages/stages.h"
#include "src/models/tokenizer/text/characters.h"
#include "src/models/tokenizer/text/pattern.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

std::string cleaned(std::string_view text, const BertRules& rules) {
  std::string result;
  for_each_character(text, [&](char32_t c) {
    if (rules.clean && is_in(c, CharacterClass::dropped)) return;
    const bool is_alone = rules.split_ideographs && is_in(c, CharacterClass::ideograph);
    if (is_alone) result += ' ';
    append_character(result, rules.clean && is_in(c, CharacterClass::blank) ? ' ' : c);
    if (is_alone) result += ' ';
  });
  return result;
}

std::string without_accents(std::string_view text) {
  std::string result;
  for_each_character(in_form(text, {}), [&](char32_t c) {
    if (!is_in(c, CharacterClass::accent)) append_character(result, c);
  });
  return result;
}

Normalizer read_normalizer(const Settings& step) {
  const std::string type = step["type"].text();
  if (type == "Lowercase") return lower_case;
  if (type == "Precompiled") return precompiled_normalizer(step["precompiled_charsmap"]);
  if (type == "BertNormalizer") {
    BertRules rules =
        read_bert_rules(step["lowercase"], step["strip_accents"], step["handle_chinese_chars"]);
    rules.clean = step["clean_text"].flag(true);
    return bert_normalizer(rules);
  }
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const UnicodeForm form{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
    return [form](std::string_view text) { return in_form(text, form); };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(step["pattern"]), content = step["content"].text()](
               std::string_view text) { return replace_all(text, pattern, content); };
  }
  if (type == "Prepend") {
    return [prefix = step["prepend"].text()](std::string_view text) {
      return text.empty() ? "" : prefix + std::string(text);
    };
  }
  if (type == "Strip") {
    return [left = step["strip_left"].flag(true),
            right = step["strip_right"].flag(true)](std::string_view text) {
      if (left) text = without_leading_space(text);
      return std::string(right ? without_trailing_space(text) : text);
    };
  }
  refuse_step(step);
}

}  // namespace

std::vector<Normalizer> read_normalizers(const Settings& stage) {
  std::vector<Normalizer> normalizers;
  for (const Settings& step : steps_of(stage, "normalizers")) {
    normalizers.push_back(read_normalizer(step));
  }
  return normalizers;
}

std::string normalize(std::string_view text, const std::vector<Normalizer>& normalizers) {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) result = normalizer(result);
  return result;
}

std::string lower_case(std::string_view text) {
  std::string result;
  for_each_character(text, [&](char32_t c) {
    append_character(result, to_lower(c));
    // The one letter whose lower case has two characters: İ keeps its dot.
    if (c == U'\u0130') append_character(result, U'\u0307');
  });
  return result;
}

BertRules read_bert_rules(const Settings& lower_case, const Settings& strip_accents,
                          const Settings& split_ideographs) {
  return {.split_ideographs = split_ideographs.flag(true),
          .strip_accents = strip_accents.flag(lower_case.flag(true)),
          .lower_case = lower_case.flag(true)};
}

Normalizer bert_normalizer(const BertRules& rules) {
  return [rules](std::string_view text) {
    std::string result = cleaned(text, rules);
    if (rules.strip_accents) result = without_accents(result);
    return rules.lower_case ? lower_case(result) : result;
  };
}

}  // namespace jagged::models::tokenizer
