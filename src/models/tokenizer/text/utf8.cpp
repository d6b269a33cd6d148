#include "src/models/tokenizer/text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <nlohmann/json.hpp>

namespace jagged::models::tokenizer {
namespace {

// Gives its length, or a negative number if it is damaged.
ptrdiff_t read_character(std::string_view text, utf8proc_int32_t& character) {
  character = static_cast<uint8_t>(text[0]);
  if (character < 0x80) return 1;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &character);
}

}  // namespace

char32_t take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  text.remove_prefix(read_character(text, character));
  return static_cast<char32_t>(character);
}

char32_t take_last_character(std::string_view& text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return take_character(last);
}

std::string_view take_character_bytes(std::string_view& text) {
  const std::string_view before = text;
  take_character(text);
  return before.substr(0, before.size() - text.size());
}

void append_character(std::string& text, char32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool is_utf8(std::string_view bytes) {
  for (utf8proc_int32_t character = 0; !bytes.empty();) {
    const ptrdiff_t size = read_character(bytes, character);
    if (size < 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

// utf8proc only refuses such text, and this library mends it as Unicode recommends.
std::string to_valid_utf8(std::string_view bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace jagged::models::tokenizer
