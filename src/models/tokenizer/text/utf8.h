#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// But for the last two, these take text that is known to be valid.
namespace jagged::models::tokenizer {

inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// Takes the first character off `text`, which may not be empty.
char32_t take_character(std::string_view& text);
char32_t take_last_character(std::string_view& text);
// The first, as its bytes.
std::string_view take_character_bytes(std::string_view& text);

void append_character(std::string& text, char32_t character);

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) visit(take_character(text));
}

bool is_utf8(std::string_view bytes);
// With U+FFFD for each damaged sequence.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace jagged::models::tokenizer
