#include "src/models/tokenizer/stages/detokenizers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "src/models/tokenizer/stages/pre_tokenizers.h"
#include "src/models/tokenizer/stages/stages.h"
#include "src/models/tokenizer/text/pattern.h"
#include "src/models/tokenizer/text/utf8.h"

namespace jagged::models::tokenizer {
namespace {

using Strings = std::vector<std::string>;

void fuse(Strings& tokens) { tokens = {fmt::to_string(fmt::join(tokens, ""))}; }

// An added token is not written in the byte-level alphabet, and stays as it is.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const std::optional<uint8_t> byte = byte_of(take_character(rest));
    if (!byte) return token;
    bytes += static_cast<char>(*byte);
  }
  return bytes;
}

// Of a token such as <0x0A>.
std::optional<char> fallback_byte(const std::string& token) {
  uint8_t byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>') ||
      std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) {
    return std::nullopt;
  }
  return byte;
}

void join_fallback_bytes(Strings& tokens) {
  Strings result;
  std::string run;
  const auto end_run = [&] {
    if (!is_utf8(run)) {
      result.insert(result.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

Detokenizer stripping(const Settings& step) {
  if (step["content"].text().empty()) step["content"].refuse("but must be a character");
  return [content = step["content"].text(), start = step["start"].integer(0),
          stop = step["stop"].integer(0)](Strings& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < start && rest.starts_with(content); ++i)
        rest.remove_prefix(content.size());
      for (int i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

Detokenizer read_detokenizer(const Settings& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return byte_level_detokenizer();
  if (type == "ByteFallback") return join_fallback_bytes;
  if (type == "Fuse") return fuse;
  if (type == "Strip") return stripping(step);
  if (type == "WordPiece") {
    return word_piece_detokenizer(step["prefix"].text("##"), step["cleanup"].flag(true));
  }
  if (type == "Metaspace" && !step["replacement"].text().empty()) {
    return metaspace_detokenizer(step["replacement"].text(),
                                 read_prepend_scheme(step) != PrependScheme::never);
  }
  if (type == "Replace") {
    return [pattern = read_pattern(step["pattern"]),
            content = step["content"].text()](Strings& tokens) {
      for (std::string& token : tokens) token = replace_all(token, pattern, content);
    };
  }
  return [step](Strings& /*tokens*/) { refuse_step(step); };
}

}  // namespace

std::vector<Detokenizer> read_detokenizers(const Settings& stage) {
  if (!stage.is_set()) {
    return {[](Strings& tokens) { tokens = {fmt::to_string(fmt::join(tokens, " "))}; }};
  }
  std::vector<Detokenizer> steps;
  for (const Settings& step : steps_of(stage, "decoders")) steps.push_back(read_detokenizer(step));
  return steps;
}

Detokenizer word_piece_detokenizer(const std::string& prefix, bool tidies) {
  return [prefix, tidies](Strings& tokens) {
    for (size_t i = 1; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      const auto begins = [&](std::string_view start) { return token.starts_with(start); };
      constexpr std::string_view kAttached[] = {".",  "?",  "!",   ",",  "n't",
                                                "'m", "'s", "'ve", "'re"};
      if (begins(prefix)) {
        token.erase(0, prefix.size());
      } else if (!tidies || std::ranges::none_of(kAttached, begins)) {
        token.insert(token.begin(), ' ');
      }
    }
  };
}

Detokenizer byte_level_detokenizer() {
  return [](Strings& tokens) {
    std::string bytes;
    for (const std::string& token : tokens) bytes += bytes_of(token);
    tokens = {to_valid_utf8(bytes)};
  };
}

Detokenizer metaspace_detokenizer(const std::string& mark, bool drops_first_space) {
  return [pattern = literal_pattern(mark), drops_first_space](Strings& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = replace_all(tokens[i], pattern, i == 0 && drops_first_space ? "" : " ");
    }
  };
}

}  // namespace jagged::models::tokenizer
