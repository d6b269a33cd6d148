#include "decoder/prompts.h"

#include <fmt/format.h>

#include <charconv>
#include <stdexcept>
#include <string_view>

#include "common/lines.h"

namespace decoder {
namespace {

constexpr std::string_view kBlanks = " \t";

std::string_view trimmed(std::string_view text, std::string_view characters) {
  const size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(characters) + 1 - first);
}

int32_t parse_id(std::string_view field, const Config& config) {
  int32_t id = 0;
  const auto [stop, error] = std::from_chars(field.data(), field.data() + field.size(), id);
  if (stop != field.data() + field.size() || error == std::errc::invalid_argument) {
    throw std::invalid_argument(fmt::format(
        "has \"{:.40}\", which is not a token id; the file takes neither text nor a header",
        field));
  }
  if (error != std::errc() || id < 0 || id >= config.vocabulary_size) {
    throw std::invalid_argument(fmt::format("has the id {:.40}, but the model's are 0 to {}", field,
                                            config.vocabulary_size - 1));
  }
  return id;
}

TokenIds parse_prompt(std::string_view line, const Config& config) {
  // One kind to a line, so that "1,024 7" is an error and not three ids.
  const std::string_view separators = line.find(';') != std::string_view::npos   ? ";"
                                      : line.find(',') != std::string_view::npos ? ","
                                                                                 : kBlanks;
  TokenIds ids;
  for (line = trimmed(line, " \t\"[],;"); !line.empty();) {
    const size_t end = std::min(line.find_first_of(separators), line.size());
    ids.push_back(parse_id(trimmed(line.substr(0, end), " \t\""), config));
    if (std::ssize(ids) > config.max_positions) {
      throw std::invalid_argument(
          fmt::format("has more ids than the model's {} positions", config.max_positions));
    }
    line = trimmed(line.substr(std::min(end + 1, line.size())), kBlanks);
  }
  if (ids.empty()) throw std::invalid_argument("has no ids");
  return ids;
}

}  // namespace

std::vector<TokenIds> read_prompts(const std::filesystem::path& file, const Config& config) {
  std::vector<TokenIds> prompts;
  int64_t number = 0;
  common::for_each_line(file, [&](std::string_view line) {
    ++number;
    try {
      if (!trimmed(line, kBlanks).empty()) prompts.push_back(parse_prompt(line, config));
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(fmt::format("{}: line {} {}", file.string(), number, error.what()));
    }
  });
  return prompts;
}

}  // namespace decoder
