#include "tools/serve/truncation.h"

#include <fmt/format.h>

#include "tools/serve/refusal.h"

namespace server {
namespace {

// True or false, as text, or a word in lower case.
std::string word_in(const Json& value) {
  return lower_case(value.is_string() ? value.get<std::string>() : value.dump());
}

// None for another word.
std::optional<bool> is_left(const std::string& side) {
  if (side == "start" || side == "left") return true;
  if (side == "end" || side == "right") return false;
  return std::nullopt;
}

}  // namespace

Truncation Truncation::read(Fields& fields, const jagged::models::Tokenizer& tokenizer,
                            bool by_default) {
  Truncation result{.tokenizer = tokenizer, .is_allowed = by_default};
  // vLLM's, where -1 is the model's limit.
  if (const auto limit = fields.integer("truncate_prompt_tokens", -1)) {
    result.is_allowed = true;
    if (*limit >= 0 && *limit < tokenizer.max_tokens()) {
      result.tokenizer = tokenizer.with_max_tokens(*limit);
    }
  }
  const auto read_side = [&](const std::string& word) {
    if (is_left(word)) result.wants_other_side |= is_left(word) != tokenizer.truncates_left();
    return is_left(word).has_value();
  };
  for (const auto name : {"truncate", "truncation"}) {
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    const std::string word = word_in(*value);
    result.is_allowed = read_side(word) || word == "true";
    if (!result.is_allowed && word != "false" && word != "none") {
      refuse(fmt::format("{} must be true, false or a side", name));
    }
  }
  for (const auto name : {"truncation_direction", "truncation_side"}) {
    const Json* side = fields.find(name);
    if (side != nullptr && !read_side(word_in(*side)))
      refuse(fmt::format("{} must be left or right", name));
  }
  return result;
}

void Truncation::check(const jagged::models::Tokens& tokens, std::string_view path,
                       std::string_view field) const {
  if (!tokens.truncated || (is_allowed && !wants_other_side)) return;
  const std::string advice =
      wants_other_side
          ? fmt::format(", and this model can lose only a text's {}",
                        tokenizer.truncates_left() ? "start" : "end")
          : fmt::format("; to cut it, send {} or start the server with --truncate", field);
  refuse(fmt::format("{} is longer than the model's limit of {} tokens{}", path,
                     tokenizer.max_tokens(), advice));
}

}  // namespace server
