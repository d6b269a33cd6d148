#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jagged/detail/arrow/abi.h"
#include "jagged/dtype.h"
#include "jagged/error.h"

// An ArrowSchema, read as levels of lists around one type of element.
namespace jagged::detail::arrow {

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(std::string_view operation,
                                                   const Parts&... parts) {
  std::ostringstream message;
  message << operation << ": ";
  (message << ... << parts);
  throw InvalidArgument(message.str());
}

enum class Layout : uint8_t { list, large_list, list_view, large_list_view, fixed_size, structure };

struct Level {
  Layout layout = Layout::large_list;
  // Of a fixed-size list.
  int64_t size = 0;
  // The one to follow. Only a struct has more.
  int64_t child = 0;

  bool is_view() const { return layout == Layout::list_view || layout == Layout::large_list_view; }
  bool has_offsets() const { return layout != Layout::fixed_size && layout != Layout::structure; }
};

struct ColumnType {
  // Outermost first.
  std::vector<Level> levels;
  // The format of what they hold.
  std::string element;
  // If the last level is an arrow.fixed_shape_tensor, its parameters.
  std::optional<std::vector<int64_t>> tensor_shape;
  std::vector<int64_t> permutation;
};

inline constexpr std::string_view kExtensionName = "ARROW:extension:name";
inline constexpr std::string_view kExtensionMetadata = "ARROW:extension:metadata";
inline constexpr std::string_view kTensorExtension = "arrow.fixed_shape_tensor";

// Empty if Arrow has no such type.
constexpr std::string_view format_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return "f";
    case DType::float16: return "e";
    case DType::bfloat16: return "";
    case DType::int32: return "i";
    case DType::int64: return "l";
    case DType::boolean: return "b";
    case DType::int8: return "c";
    case DType::uint8: return "C";
    case DType::int16: return "s";
  }
  refuse_dtype(dtype);
}

// Metadata is a count of pairs, and then each key and each value after its length.
inline std::string_view metadata_value(const char* metadata, std::string_view key) {
  if (metadata == nullptr) return {};
  const auto next_count = [&] {
    return std::max(load<int32_t>(std::exchange(metadata, metadata + sizeof(int32_t)), 0), 0);
  };
  const auto next_text = [&] {
    const int32_t length = next_count();
    return std::string_view(std::exchange(metadata, metadata + length), length);
  };
  for (int32_t pairs = next_count(); pairs > 0; --pairs) {
    const std::string_view name = next_text();
    const std::string_view value = next_text();
    if (name == key) return value;
  }
  return {};
}

// The list that a JSON object has under `key`. An entry that is no integer ends it with a -1.
inline std::optional<std::vector<int64_t>> json_integers(std::string json, const std::string& key) {
  std::erase_if(json, [](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; });
  const std::string opening = '"' + key + "\":[";
  const size_t found = json.find(opening);
  if (found == std::string::npos) return std::nullopt;
  std::vector<int64_t> integers;
  for (const char* at = json.c_str() + found + opening.size(); *at != ']';) {
    const auto [end, error] =
        std::from_chars(at, json.c_str() + json.size(), integers.emplace_back(-1));
    if (error != std::errc()) break;
    at = *end == ',' ? end + 1 : end;
  }
  return integers;
}

inline void read_tensor_parameters(std::string_view operation, const std::string& json,
                                   ColumnType& type) {
  type.tensor_shape = json_integers(json, "shape");
  const std::vector<int64_t> shape = type.tensor_shape.value_or(std::vector<int64_t>{-1});
  std::vector<int64_t> dims(shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  type.permutation = json_integers(json, "permutation").value_or(dims);

  int64_t elements = 1;
  const bool is_shape = std::ranges::all_of(shape, [&](int64_t size) {
    return size >= 0 && !__builtin_mul_overflow(elements, size, &elements);
  });
  if (!is_shape || elements != type.levels.back().size ||
      !std::ranges::is_permutation(type.permutation, dims)) {
    refuse(operation, json, " does not describe a fixed_shape_tensor of ", type.levels.back().size,
           " elements");
  }
}

inline std::optional<Level> list_level(std::string_view format) {
  if (format == "+l") return Level{.layout = Layout::list};
  if (format == "+L") return Level{.layout = Layout::large_list};
  if (format == "+vl") return Level{.layout = Layout::list_view};
  if (format == "+vL") return Level{.layout = Layout::large_list_view};
  if (!format.starts_with("+w:")) return std::nullopt;
  int32_t size = -1;
  const char* end = format.data() + format.size();
  if (std::from_chars(format.data() + 3, end, size).ptr != end || size < 0) return std::nullopt;
  return Level{.layout = Layout::fixed_size, .size = size};
}

inline Level struct_level(std::string_view operation, const ArrowSchema& schema,
                          const std::optional<std::string>& column) {
  std::vector<int64_t> matches;
  std::string names;
  for (int64_t i = 0; i < schema.n_children; ++i) {
    const std::string name = schema.children[i]->name != nullptr ? schema.children[i]->name : "";
    if (name == column) matches.push_back(i);
    names += (i == 0 ? "'" : ", '") + name + "'";
  }
  if (!column) {
    refuse(operation, "a tensor holds one column, not a table or struct of [", names,
           "]; pass one of them, or name it in the option column");
  }
  if (matches.size() != 1) {
    refuse(operation, "column = '", *column, "' must name exactly one of [", names, "]");
  }
  return {.layout = Layout::structure, .child = matches[0]};
}

template <class Struct>
bool has_its_children(const Struct& parent) {
  if (parent.n_children <= 0) return parent.n_children == 0;
  return parent.children != nullptr &&
         std::count(parent.children, parent.children + parent.n_children, nullptr) == 0;
}

// `column` picks a field of the first struct. Any extension but the tensor's is read as its
// storage.
inline ColumnType read_type(std::string_view operation, const ArrowSchema& root,
                            std::optional<std::string> column) {
  ColumnType type;
  for (const ArrowSchema* schema = &root;; schema = schema->children[type.levels.back().child]) {
    if (schema->release == nullptr) refuse(operation, "the schema is null, or was released");
    if (schema->format == nullptr || !has_its_children(*schema)) {
      refuse(operation, "the schema is malformed: it lacks its format or a child");
    }
    const std::string_view format = schema->format;
    const std::optional<Level> level =
        format == "+s" ? struct_level(operation, *schema, std::exchange(column, std::nullopt))
                       : list_level(format);
    if (!level) {
      // A dictionary has the format of its indices, which must not pass for its values.
      type.element = schema->dictionary != nullptr ? "dictionary" : format;
      break;
    }
    if (level->child >= schema->n_children) {
      refuse(operation, "the schema is malformed: its list has no child");
    }
    if (type.tensor_shape) refuse(operation, "a fixed_shape_tensor must hold numbers, not lists");
    type.levels.push_back(*level);
    if (level->layout == Layout::fixed_size &&
        metadata_value(schema->metadata, kExtensionName) == kTensorExtension) {
      read_tensor_parameters(
          operation, std::string(metadata_value(schema->metadata, kExtensionMetadata)), type);
    }
  }
  if (column) refuse(operation, "column = '", *column, "' needs a table or struct to pick from");
  return type;
}

}  // namespace jagged::detail::arrow
