#pragma once

#include <cstdint>
#include <string_view>

// Characters as Hugging Face's tokenizers knows them, which is not as any one version of Unicode
// does.
namespace jagged::models::tokenizer {

enum class CharacterClass : uint16_t {
  // By BERT: controls, format characters and private ones.
  dropped = 1 << 0,
  // Those that BERT turns into a space.
  blank = 1 << 1,
  // Unicode's White_Space: the blanks and three controls.
  white_space = 1 << 2,
  ideograph = 1 << 3,
  punctuation = 1 << 4,
  // Non-spacing marks.
  accent = 1 << 5,
  // By Unicode's form D.
  decomposed_or_reordered = 1 << 6,
  // Forms KD and D differ on these.
  compatibility_form = 1 << 7,
  // The parts that form C joins.
  composing = 1 << 8,
  // It belongs to the grapheme before it.
  grapheme_extender = 1 << 9,
  numeric = 1 << 10,
  // \w in Rust's regular expressions.
  word = 1 << 11,
};

// For a code point up to U+10FFFF.
bool is_in(char32_t character, CharacterClass kind);

// The first character of its lower case. Only U+0130 has a second.
char32_t to_lower(char32_t character);

// Such as "Lu".
std::string_view general_category(char32_t character);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace jagged::models::tokenizer
