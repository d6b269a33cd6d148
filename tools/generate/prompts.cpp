#include "tools/generate/prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <stdexcept>
#include <string_view>

#include "src/models/files/lines.h"

namespace tools {
namespace {

using jagged::models::DecoderLimits;
using jagged::models::TokenIds;

constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kPadding = " \t,;";

std::string_view trimmed_end(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::string_view trimmed(std::string_view text, std::string_view characters) {
  text = trimmed_end(text, characters);
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The first of `characters` that is not between quotes, or else the size.
size_t find_unquoted(std::string_view text, std::string_view characters) {
  bool is_quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    is_quoted ^= text[i] == '"';
    if (!is_quoted && characters.find(text[i]) != std::string_view::npos) return i;
  }
  return text.size();
}

bool is_one_quoted_cell(std::string_view text) {
  return text.starts_with('"') && text.find('"', 1) == text.size() - 1;
}

// As in 128,000.
bool has_thousands_commas(std::string_view text) {
  if (text.size() < 5 || text.size() > 7) return false;
  const size_t comma = text.size() - 4;
  return text[comma] == ',' && text.find_first_not_of("0123456789") == comma &&
         text.find_last_not_of("0123456789") == comma;
}

int32_t parse_id(std::string_view field, const DecoderLimits& limits) {
  if (is_one_quoted_cell(field)) field = trimmed(field, " \"");
  int32_t id = 0;
  const auto [stop, error] = std::from_chars(field.data(), field.data() + field.size(), id);
  if (stop != field.data() + field.size() || error == std::errc::invalid_argument) {
    throw std::invalid_argument(fmt::format(
        "has \"{:.40}\", which is not a token id; for text, add --text. The file takes no header "
        "and no thousands separators",
        field));
  }
  if (error != std::errc() || id < 0 || id >= limits.vocabulary_size) {
    throw std::invalid_argument(fmt::format("has the id {:.40}, but the model's are 0 to {}", field,
                                            limits.vocabulary_size - 1));
  }
  return id;
}

// Without the quotes or brackets around it.
std::string_view bare_list(std::string_view line) {
  line = trimmed(trimmed_end(line, kPadding), kBlanks);
  if (is_one_quoted_cell(line) && !has_thousands_commas(trimmed(line, " \""))) {
    line = trimmed(line, " \t\"");
  }
  if (line.starts_with('[') != line.ends_with(']') || std::ranges::count(line, '"') % 2 != 0) {
    throw std::invalid_argument(
        "has a bracket or a quote that it does not pair; write each prompt whole on one line, as "
        "print(ids.tolist()) does");
  }
  return trimmed_end(trimmed(line, " \t[]"), kPadding);
}

TokenIds parse_prompt(std::string_view line, const DecoderLimits& limits) {
  line = bare_list(line);
  // One kind to a line, so that "1,024 7" is an error and not three ids.
  const auto has = [&](std::string_view mark) { return find_unquoted(line, mark) < line.size(); };
  const std::string_view separators = has(";") ? ";" : has(",") ? "," : kBlanks;
  TokenIds ids;
  while (!line.empty()) {
    const size_t end = find_unquoted(line, separators);
    const std::string_view field = trimmed(line.substr(0, end), kBlanks);
    ids.push_back(parse_id(field, limits));
    if (ids.size() > 1 && field.size() == 3 && field[0] == '0' && separators == ",") {
      throw std::invalid_argument(fmt::format(
          "has \",{}\", which looks like part of a number; remove thousands separators", field));
    }
    if (std::ssize(ids) > limits.max_positions) {
      throw std::invalid_argument(
          fmt::format("has more ids than the model's {} positions", limits.max_positions));
    }
    line = trimmed(line.substr(std::min(end + 1, line.size())), kBlanks);
  }
  if (ids.empty()) throw std::invalid_argument("has no ids");
  return ids;
}

// As pandas writes by default.
bool numbers_columns(std::string_view line, const TokenIds& ids) {
  TokenIds counting(ids.size());
  std::iota(counting.begin(), counting.end(), 0);
  return ids.size() > 1 && ids == counting && line.find('[') == std::string_view::npos;
}

// A line that ends in a separator may be a spreadsheet's short row, or a list that goes on below.
class WrappedListCheck {
 public:
  void add(std::string_view line, int64_t number) {
    line = trimmed_end(line, kBlanks);
    if (line.find(']') != std::string_view::npos) return;
    const bool is_open = line.ends_with(',') || line.ends_with(';');
    if (is_open && open_line_ == 0) open_line_ = number;
    has_closed_line_ |= !is_open;
    int64_t cells = 0;
    for (size_t end = 0; end <= line.size(); end += find_unquoted(line.substr(end), ",;") + 1) {
      ++cells;
    }
    is_table_ &= cells_ == 0 || cells == cells_;
    cells_ = cells;
  }

  // 0 if there is none.
  int64_t suspect_line() const { return has_closed_line_ && !is_table_ ? open_line_ : 0; }

 private:
  int64_t open_line_ = 0;
  bool has_closed_line_ = false;
  int64_t cells_ = 0;
  // Whether all lines have as many cells.
  bool is_table_ = true;
};

}  // namespace

std::vector<TokenIds> read_prompts(const std::filesystem::path& file, const DecoderLimits& limits) {
  const auto error_at = [&](int64_t number, std::string_view fault) {
    return std::runtime_error(fmt::format("{}: line {} {}", file.string(), number, fault));
  };
  std::vector<TokenIds> prompts;
  WrappedListCheck wrapping;
  int64_t number = 0;
  jagged::models::for_each_line(file, [&](std::string_view line) {
    ++number;
    if (trimmed(line, kPadding).empty()) return;
    try {
      prompts.push_back(parse_prompt(line, limits));
    } catch (const std::invalid_argument& error) {
      throw error_at(number, error.what());
    }
    if (prompts.size() == 1 && numbers_columns(line, prompts[0])) {
      throw error_at(number,
                     "counts from 0, as a header of column numbers does; remove it, or if it is a "
                     "prompt, put it in brackets");
    }
    wrapping.add(line, number);
  });
  if (wrapping.suspect_line() > 0) {
    throw error_at(wrapping.suspect_line(),
                   "ends in a separator, as if its prompt went on; write each prompt whole on one "
                   "line, and end it with an id");
  }
  return prompts;
}

}  // namespace tools
