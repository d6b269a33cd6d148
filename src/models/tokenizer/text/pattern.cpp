#include "src/models/tokenizer/text/pattern.h"

#include <jagged/error.h>

#include <utility>

#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text, const MatchSink& sink) {
    for (size_t at = text.find(literal); at < text.size();
         at = text.find(literal, at + literal.size())) {
      if (!sink(at, at + literal.size())) return false;
    }
    return true;
  };
}

Pattern class_pattern(CharacterClass kind) {
  return [kind](std::string_view text, const MatchSink& sink) {
    for (std::string_view rest = text; !rest.empty();) {
      const size_t begin = text.size() - rest.size();
      if (is_in(take_character(rest), kind) && !sink(begin, text.size() - rest.size())) {
        return false;
      }
    }
    return true;
  };
}

Pattern read_pattern(const Settings& pattern) {
  if (const Settings literal = pattern["String"]; literal.is_set()) {
    if (literal.text().empty()) literal.refuse("but a pattern may not be empty");
    return literal_pattern(literal.text());
  }
  try {
    return regex_pattern(pattern["Regex"].text());
  } catch (const InvalidArgument& error) {
    pattern["Regex"].refuse(error.what());
  }
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  pattern(text, [&](size_t begin, size_t end) {
    result.append(text.substr(done, begin - done)).append(content);
    done = end;
    return true;
  });
  return result.append(text.substr(done));
}

}  // namespace jagged::models::tokenizer
