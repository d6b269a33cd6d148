#include "src/models/tokenizer/text/characters.h"

#include <algorithm>
#include <span>
#include <vector>

#include "src/models/tokenizer/text/character_tables.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

constexpr tables::Range kSpacingControls[] = {{'\v', '\f'}, {0x85, 0x85}};

std::vector<uint16_t> classes_by_code_point() {
  std::vector<uint16_t> classes(0x110000);
  const auto mark = [&](std::span<const tables::Range> ranges, CharacterClass kind) {
    for (const auto [first, last] : ranges) {
      for (char32_t c = first; c <= last; ++c) classes[c] |= static_cast<uint16_t>(kind);
    }
  };
  mark(tables::kDropped, CharacterClass::dropped);
  mark(tables::kSpaces, CharacterClass::blank);
  mark(tables::kSpaces, CharacterClass::white_space);
  mark(kSpacingControls, CharacterClass::white_space);
  mark(tables::kIdeographs, CharacterClass::ideograph);
  mark(tables::kPunctuation, CharacterClass::punctuation);
  mark(tables::kAccents, CharacterClass::accent);
  mark(tables::kDecomposedOrReordered, CharacterClass::decomposed_or_reordered);
  mark(tables::kCompatibilityForms, CharacterClass::compatibility_form);
  mark(tables::kComposing, CharacterClass::composing);
  mark(tables::kGraphemeExtenders, CharacterClass::grapheme_extender);
  mark(tables::kNumeric, CharacterClass::numeric);
  mark(tables::kWordCharacters, CharacterClass::word);
  return classes;
}

std::string_view without_space(std::string_view text, char32_t (*take)(std::string_view&)) {
  std::string_view rest = text;
  while (!rest.empty() && is_in(take(rest), CharacterClass::white_space)) text = rest;
  return text;
}

}  // namespace

bool is_in(char32_t character, CharacterClass kind) {
  static const std::vector<uint16_t> classes = classes_by_code_point();
  return (classes[character] & static_cast<uint16_t>(kind)) != 0;
}

char32_t to_lower(char32_t character) {
  if (character < 128) return character >= 'A' && character <= 'Z' ? character + 32 : character;
  const auto* run =
      std::ranges::lower_bound(tables::kCapitals, character, {}, &tables::CaseRun::last);
  const bool is_capital = run != std::end(tables::kCapitals) && character >= run->first &&
                          (character - run->first) % run->step == 0;
  return is_capital ? character + run->offset : character;
}

std::string_view general_category(char32_t character) {
  const auto* next =
      std::ranges::upper_bound(tables::kCategories, character, {}, &tables::CategoryRun::first);
  return std::prev(next)->name;
}

std::string_view without_leading_space(std::string_view text) {
  return without_space(text, take_character);
}

std::string_view without_trailing_space(std::string_view text) {
  return without_space(text, take_last_character);
}

}  // namespace jagged::models::tokenizer
