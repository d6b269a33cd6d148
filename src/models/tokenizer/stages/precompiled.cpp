// SentencePiece's rules for normalizing, applied as tokenizers applies them: a grapheme at a time.
// SentencePiece itself takes the longest rule, and so gives other ids for decomposed Vietnamese or
// Korean, and for half-width kana.

#include <utf8proc.h>

#include <cstring>
#include <optional>
#include <vector>

#include "src/models/tokenizer/stages/normalizers.h"
#include "src/models/tokenizer/text/characters.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

std::string from_base64(const Settings& encoded) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : encoded.text()) {
    if (digit == '=') break;
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) encoded.refuse("which is not base64");
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

// The size of a trie, the trie as a double array of Darts-clone, and the replacements, which each
// end in a NUL.
class CharacterMap {
 public:
  explicit CharacterMap(const Settings& encoded) {
    const std::string bytes = from_base64(encoded);
    uint32_t size = 0;
    bytes.copy(reinterpret_cast<char*>(&size), sizeof(size));
    if (size < sizeof(uint32_t) || sizeof(size) + size > bytes.size()) {
      encoded.refuse("which is cut short");
    }
    units_.resize(size / sizeof(uint32_t));
    std::memcpy(units_.data(), &bytes[sizeof(size)], units_.size() * sizeof(uint32_t));
    replacements_ = bytes.substr(sizeof(size) + size);
    if (!is_utf8(replacements_)) encoded.refuse("whose replacements are not UTF-8");
  }

  // By the shortest rule that `text` begins with.
  std::optional<std::string_view> find(std::string_view text) const {
    size_t node = offset(units_[0]);
    for (const uint8_t byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || label(units_[node]) != byte) break;
      const uint32_t unit = units_[node];
      node ^= offset(unit);
      if (!has_leaf(unit) || node >= units_.size()) continue;
      const size_t start = units_[node] & ~kLeaf;
      if (start >= replacements_.size() || is_continuation(replacements_[start])) break;
      return &replacements_[start];
    }
    return std::nullopt;
  }

 private:
  static constexpr uint32_t kLeaf = 1U << 31;

  static uint32_t label(uint32_t unit) { return unit & (kLeaf | 0xFF); }
  static bool has_leaf(uint32_t unit) { return (unit & 1U << 8) != 0; }
  static size_t offset(uint32_t unit) {
    return size_t{unit >> 10} << ((unit & 1U << 9) != 0 ? 8 : 0);
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

// utf8proc may know another version of Unicode, so it is shown a character that acts alike.
utf8proc_int32_t for_segmenting(char32_t character) {
  const auto code = static_cast<utf8proc_int32_t>(character);
  const auto kind = utf8proc_get_property(code)->boundclass;
  const bool extends = kind == UTF8PROC_BOUNDCLASS_EXTEND || kind == UTF8PROC_BOUNDCLASS_ZWJ ||
                       kind == UTF8PROC_BOUNDCLASS_SPACINGMARK;
  if (extends == is_in(character, CharacterClass::grapheme_extender)) return code;
  return extends ? 'a' : 0x300;
}

std::string_view take_grapheme(std::string_view& text) {
  const std::string_view whole = text;
  utf8proc_int32_t state = 0;
  utf8proc_int32_t last = for_segmenting(take_character(text));
  for (std::string_view rest = text; !rest.empty(); text = rest) {
    const utf8proc_int32_t next = for_segmenting(take_character(rest));
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  return whole.substr(0, whole.size() - text.size());
}

}  // namespace

Normalizer precompiled_normalizer(const Settings& charsmap) {
  return [rules = CharacterMap(charsmap)](std::string_view text) {
    constexpr size_t kLongestWhole = 5;
    std::string result;
    while (!text.empty()) {
      std::string_view grapheme = take_grapheme(text);
      if (const auto whole = rules.find(grapheme); whole && grapheme.size() <= kLongestWhole) {
        result += *whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view character = take_character_bytes(grapheme);
        result += rules.find(character).value_or(character);
      }
    }
    return result;
  };
}

}  // namespace jagged::models::tokenizer
