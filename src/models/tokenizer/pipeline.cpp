#include "src/models/tokenizer/pipeline.h"

#include <fmt/ranges.h>
#include <jagged/error.h>

#include <algorithm>

#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {

// The stages take whole texts and whole words, so of a long text they get a window that grows until
// it has tokens to spare. Those near its edge, which the rest might change, are among the spare
// ones.
TokenIds Pipeline::encode(std::string_view text, int64_t enough) const {
  if (!is_utf8(text)) throw InvalidArgument("it is not valid UTF-8");
  constexpr size_t kFirstWindow = 64 << 10;
  const int64_t plenty = 2 * std::min(enough, std::ssize(text)) + 64;
  for (size_t size = kFirstWindow; size < text.size(); size *= 4) {
    size_t edge = truncates_left ? text.size() - size : size;
    while (is_continuation(text[edge])) --edge;
    TokenIds ids = run_stages(truncates_left ? text.substr(edge) : text.substr(0, edge), plenty);
    if (std::ssize(ids) > std::max(plenty, enough)) return ids;
  }
  return run_stages(text, enough);
}

TokenIds Pipeline::run_stages(std::string_view text, int64_t enough) const {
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
