// Unicode's normal forms, for the characters that tokenizers knows. Unicode never changes a
// decomposition or a combining class, so utf8proc has the right ones for those.

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "src/models/tokenizer/stages/normalizers.h"
#include "src/models/tokenizer/text/characters.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t c) {
  if (!is_in(c, CharacterClass::decomposed_or_reordered)) return 0;
  return utf8proc_get_property(c)->combining_class;
}

// Calls visit(begin, end) for each longest run of characters that belong.
template <class Belongs, class Visit>
void for_each_run(CodePoints& text, const Belongs& belongs, const Visit& visit) {
  for (auto begin = text.begin();
       (begin = std::find_if(begin, text.end(), belongs)) != text.end();) {
    const auto end = std::find_if_not(begin, text.end(), belongs);
    visit(begin, end);
    begin = end;
  }
}

CodePoints decomposed(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  CodePoints result;
  for_each_character(text, [&](char32_t c) {
    if (!is_in(c, CharacterClass::decomposed_or_reordered) &&
        !(compatibility && is_in(c, CharacterClass::compatibility_form))) {
      return result.push_back(static_cast<utf8proc_int32_t>(c));
    }
    // U+FDFA has the most.
    std::array<utf8proc_int32_t, 18> parts{};
    const ptrdiff_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(c), parts.data(),
                                                    parts.size(), options, nullptr);
    result.insert(result.end(), parts.begin(), parts.begin() + count);
  });
  // utf8proc's own sorting takes quadratic time in a run of marks.
  for_each_run(result, combining_class, [](auto begin, auto end) {
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  });
  return result;
}

// Run by run, since a character that is new to tokenizers keeps its neighbours apart.
void compose(CodePoints& text) {
  constexpr utf8proc_int32_t kGap = -1;
  const auto takes_part = [](utf8proc_int32_t c) {
    return is_in(c, CharacterClass::composing) || combining_class(c) != 0;
  };
  for_each_run(text, takes_part, [&](auto begin, auto end) {
    const ptrdiff_t count = utf8proc_normalize_utf32(
        &*begin, end - begin, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    std::fill(begin + count, end, kGap);
  });
  std::erase(text, kGap);
}

}  // namespace

std::string in_form(std::string_view text, UnicodeForm form) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) return std::string(text);
  CodePoints characters = decomposed(text, form.compatibility);
  if (form.composed) compose(characters);
  std::string result;
  for (const utf8proc_int32_t c : characters) append_character(result, c);
  return result;
}

}  // namespace jagged::models::tokenizer
