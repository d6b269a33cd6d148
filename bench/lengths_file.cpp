#include "bench/lengths_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace jagged::bench {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::string_view kAroundCells = " \t,;|\"[]";

struct Line {
  int64_t number;
  std::string_view text;
};

[[noreturn]] void reject(const Line& line, std::string_view problem) {
  throw std::runtime_error(fmt::format("line {}: {}", line.number, problem));
}

std::string_view trim(std::string_view text, std::string_view characters) {
  const size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(characters) - first + 1);
}

std::string read_text(std::istream& file) {
  std::string text;
  std::string piece(1 << 16, '\0');
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    text.append(piece, 0, file.gcount());
    if (std::ssize(text) > kMaxFileBytes)
      throw std::runtime_error("the file is larger than 64 MiB");
  }
  if (text.find('\0') != std::string::npos) {
    throw std::runtime_error("the file is not UTF-8 text; save it as UTF-8");
  }
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

// The lines that hold something, without their # comments.
std::vector<Line> content_lines(std::string_view text) {
  std::vector<Line> lines;
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, end);
    const std::string_view content = line.starts_with('#') ? "" : line.substr(0, line.find(" #"));
    if (!trim(content, kAroundCells).empty()) lines.push_back({number, content});
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
  }
  return lines;
}

// Splits at each `separator` outside quotes. Empty cells at the end are dropped.
Cells cells(const Line& line, char separator) {
  Cells found;
  bool quoted = false;
  size_t start = 0;
  for (size_t i = 0; i <= line.text.size(); ++i) {
    if (i < line.text.size() && line.text[i] == '"') quoted = !quoted;
    if (i < line.text.size() && (quoted || line.text[i] != separator)) continue;
    const std::string_view cell = trim(line.text.substr(start, i - start), kAroundCells);
    if (separator != ' ' || !cell.empty()) found.push_back(cell);
    start = i + 1;
  }
  while (!found.empty() && found.back().empty()) found.pop_back();
  return found;
}

char separator_of(const Line& line) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (cells(line, separator).size() > 1) return separator;
  }
  return ',';
}

std::optional<double> number(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), value);
  return error == std::errc() && end == cell.end() ? std::optional(value) : std::nullopt;
}

int64_t length(const Line& line, std::string_view cell) {
  const std::optional<double> value = number(cell);
  if (cell.size() > 4 && cell[cell.size() - 4] == '.' && value) {
    reject(line, fmt::format("the dot in '{}' may mark thousands; write digits only", cell));
  }
  if (!value || *value < 0 || *value > kMaxLength || *value != std::floor(*value)) {
    reject(line, fmt::format("'{:.40}' is not a whole number from 0 to {}", cell, kMaxLength));
  }
  return static_cast<int64_t>(*value);
}

// A title or a header: it has words, and no cell begins like a number.
bool is_heading(const Line& line) {
  return std::ranges::none_of(cells(line, separator_of(line)), [](std::string_view cell) {
    return !cell.empty() &&
           (std::isdigit(static_cast<unsigned char>(cell[0])) != 0 || number(cell));
  });
}

size_t length_column(const Line& header, char separator) {
  std::vector<size_t> matches;
  const Cells names = cells(header, separator);
  for (size_t column = 0; column < names.size(); ++column) {
    std::string name(names[column]);
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (name.ends_with("len") || name.find("length") != std::string::npos ||
        name.ends_with("tokens")) {
      matches.push_back(column);
    }
  }
  if (matches.size() != 1) {
    reject(header, "exactly one column of a table must be named 'length' or 'tokens'");
  }
  return matches[0];
}

}  // namespace

std::vector<int64_t> read_lengths(std::istream& file) {
  const std::string text = read_text(file);
  const std::vector<Line> lines = content_lines(text);
  const auto first = std::ranges::find_if_not(lines, is_heading);
  if (first == lines.end()) throw std::runtime_error("the file has no lengths");
  const char separator = separator_of(*first);
  const size_t values = cells(*first, separator).size();
  const size_t names = first == lines.begin() ? 0 : cells(first[-1], separator).size();
  const bool has_header = names >= values;
  const size_t width = std::max(values, names);

  std::vector<int64_t> lengths;
  if (first + 1 == lines.end() && !has_header) {
    for (const std::string_view cell : cells(*first, separator))
      lengths.push_back(length(*first, cell));
    return lengths;
  }
  if (values > 1 && !has_header) {
    reject(*first, "several columns need a header that names one 'length'; or give one per line");
  }
  const size_t column = values > 1 ? length_column(first[-1], separator) : 0;
  for (auto line = first; line != lines.end(); ++line) {
    const Cells row = cells(*line, separator);
    if (row.size() <= column || row.size() > width) {
      reject(*line, fmt::format("'{:.40}' has {} values, but {} are expected", line->text,
                                row.size(), width));
    }
    lengths.push_back(length(*line, row[column]));
  }
  return lengths;
}

}  // namespace jagged::bench
