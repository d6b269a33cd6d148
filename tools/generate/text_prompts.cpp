#include "tools/generate/text_prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "src/models/files/lines.h"

namespace tools {

using jagged::models::TokenIds;

TokenIds TextPrompts::encode_as(const std::string& name, std::string_view text) const {
  const jagged::models::Tokens tokens = tokenizer_.encode(text);
  if (tokens.ids.empty()) throw std::runtime_error(name + " has no tokens");
  if (tokens.truncated) {
    throw std::runtime_error(fmt::format("{} has more tokens than the model's {} positions", name,
                                         limits_.max_positions));
  }
  if (const int32_t id = std::ranges::max(tokens.ids); id >= limits_.vocabulary_size) {
    throw std::runtime_error(
        fmt::format("{} has a token with the id {}, but the model's are 0 to {}", name, id,
                    limits_.vocabulary_size - 1));
  }
  return tokens.ids;
}

std::vector<TokenIds> TextPrompts::read(const std::filesystem::path& file) const {
  std::vector<TokenIds> prompts;
  int64_t number = 0;
  jagged::models::for_each_line(file, [&](std::string_view line) {
    ++number;
    if (line.find_first_not_of(" \t") == std::string_view::npos) return;
    prompts.push_back(encode_as(fmt::format("{}: line {}", file.string(), number), line));
  });
  return prompts;
}

// Decoded alone, a completion may lose the space that it begins with.
std::string TextPrompts::continuation(const TokenIds& prompt, const TokenIds& completion) const {
  TokenIds both = prompt;
  both.insert(both.end(), completion.begin(), completion.end());
  const std::string start = tokenizer_.decode(prompt);
  const std::string whole = tokenizer_.decode(both);
  return whole.starts_with(start) ? whole.substr(start.size()) : tokenizer_.decode(completion);
}

std::string TextPrompts::json_continuation(const TokenIds& prompt,
                                           const TokenIds& completion) const {
  return nlohmann::json(continuation(prompt, completion)).dump();
}

}  // namespace tools
