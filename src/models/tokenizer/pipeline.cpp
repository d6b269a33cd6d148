#include "src/models/tokenizer/pipeline.h"

#include <fmt/ranges.h>
#include <jagged/error.h>

#include <algorithm>

#include "src/models/tokenizer/utf8.h"

namespace jagged::models::tokenizer {

TokenIds Pipeline::encode(std::string_view text, int64_t enough) const {
  if (!is_utf8(text)) throw InvalidArgument("it is not valid UTF-8");
  TokenIds ids;
  const auto wants_more = [&] { return truncates_left || std::ssize(ids) <= enough; };
  const AddedTokenFinder::IdSink on_token = [&](int32_t id) {
    ids.push_back(id);
    return wants_more();
  };
  const WordSink on_word = [&](Word word) {
    subwords(word.text, ids);
    return wants_more();
  };
  const WordSink on_normalized = [&](Word part) {
    return pre_tokenize(part, pre_tokenizers, on_word);
  };
  typed_tokens.split({text, true}, on_token, [&](Word part) {
    const std::string normalized = normalize(part.text, normalizers);
    return normalized_tokens.split({normalized, part.is_first}, on_token, on_normalized);
  });
  return ids;
}

std::string Pipeline::decode(std::span<const int32_t> ids) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    // A model's table is often padded with rows that no token has.
    if (!is_special(id) && !token(id).empty()) tokens.emplace_back(token(id));
  }
  for (const Detokenizer& step : detokenizers) step(tokens);
  return fmt::to_string(fmt::join(tokens, ""));
}

std::string_view Pipeline::token(int32_t id) const {
  if (const auto added = added_tokens.find(id); added != added_tokens.end()) {
    return added->second.text;
  }
  const std::vector<std::string>& tokens = vocabulary->tokens();
  return id >= 0 && id < std::ssize(tokens) ? tokens[id] : std::string_view();
}

int32_t Pipeline::largest_id() const {
  const auto own = static_cast<int32_t>(vocabulary->tokens().size()) - 1;
  return added_tokens.empty() ? own : std::max(own, added_tokens.rbegin()->first);
}

bool Pipeline::is_special(int32_t id) const {
  const auto added = added_tokens.find(id);
  return added != added_tokens.end() && added->second.special;
}

}  // namespace jagged::models::tokenizer
