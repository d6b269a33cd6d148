#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "src/models/files/settings.h"
#include "src/models/tokenizer/text/characters.h"

namespace jagged::models::tokenizer {

// Takes the bytes from `begin` to `end`, and says whether to go on.
using MatchSink = std::function<bool(size_t begin, size_t end)>;
// Gives the sink each match in a text, from the left. Returns false if the sink stopped it.
using Pattern = std::function<bool(std::string_view text, const MatchSink& sink)>;

Pattern literal_pattern(std::string literal);
// Each character of the class is a match.
Pattern class_pattern(CharacterClass kind);
// In Oniguruma's syntax, as tokenizers takes it. Throws InvalidArgument if PCRE2 would read it
// otherwise, or not at all.
Pattern regex_pattern(const std::string& regex);

// {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Settings& pattern);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content);

}  // namespace jagged::models::tokenizer
