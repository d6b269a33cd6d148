#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the bodies of embedding and reranking requests share. Every mistake is a Refusal.
namespace server {

using Json = nlohmann::json;

// OpenAI's and Jina's own limit.
inline constexpr int64_t kMaxTexts = 2048;

// The fields of a request. One that is null counts as absent.
class Fields {
 public:
  Fields(std::string_view body, int64_t most_ids_per_text);

  const Json* find(std::string_view name);
  const Json& require(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<int64_t> integer(std::string_view name, int64_t least);

  // For a field of another server, whose other values would change the result. They are in JSON.
  void expect(std::string_view name, std::initializer_list<std::string_view> harmless);
  // A field that nothing has asked for is ignored, unless it is such a name misspelt, as topN is.
  void refuse_misspellings() const;

 private:
  Json object_;
  std::vector<std::string_view> known_;
};

std::string lower_case(std::string text);

// Bytes that are not UTF-8 are replaced.
std::string json_text(std::string_view text);

}  // namespace server
