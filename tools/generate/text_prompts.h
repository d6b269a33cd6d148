#pragma once

#include <jagged/models/decoder.h>
#include <jagged/models/tokenizer.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tools {

// Text in and text out, through the model's tokenizer. A prompt that is too long is an error.
class TextPrompts {
 public:
  using TokenIds = jagged::models::TokenIds;

  TextPrompts(const jagged::models::Tokenizer& tokenizer,
              const jagged::models::DecoderLimits& limits)
      : tokenizer_(tokenizer.with_max_tokens(limits.max_positions)), limits_(limits) {}

  TokenIds encode(std::string_view text) const { return encode_as("the prompt", text); }
  // A prompt on each line that is not blank.
  std::vector<TokenIds> read(const std::filesystem::path& file) const;

  // The text that the completion adds to the prompt.
  std::string continuation(const TokenIds& prompt, const TokenIds& completion) const;
  // The same in quotes, so that it stays on one line.
  std::string json_continuation(const TokenIds& prompt, const TokenIds& completion) const;

 private:
  TokenIds encode_as(const std::string& name, std::string_view text) const;

  jagged::models::Tokenizer tokenizer_;
  jagged::models::DecoderLimits limits_;
};

}  // namespace tools
