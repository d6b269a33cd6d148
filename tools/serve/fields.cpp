#include "tools/serve/fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "tools/serve/refusal.h"

namespace server {
namespace {

// A value takes many times its bytes in memory, so what no real request has ends the parsing.
class SizeCheck {
 public:
  explicit SizeCheck(int64_t most_ids_per_text)
      : values_left_(kMostTexts * (most_ids_per_text + kFieldsPerText)) {}

  bool operator()(int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (depth > kDeepest) refuse(fmt::format("the body is nested deeper than {} levels", kDeepest));
    if (event == Event::object_start || event == Event::array_start) --containers_left_;
    if (event == Event::key || value.is_string()) --strings_left_;
    if (event == Event::value) --values_left_;
    if (std::min({containers_left_, strings_left_, values_left_}) < 0) {
      refuse(fmt::format("the body has more values than {} texts need", kMostTexts));
    }
    return true;
  }

 private:
  static constexpr int kDeepest = 16;
  static constexpr int64_t kFieldsPerText = 32;

  int64_t containers_left_ = 4 * kMostTexts;
  int64_t strings_left_ = 2 * kFieldsPerText * kMostTexts;
  int64_t values_left_;
};

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// Without case, separators or a plural's ending.
std::string stem(std::string_view name) {
  std::string result = lower_case(std::string(name));
  std::erase_if(result, [](char c) { return c == '_' || c == '-' || c == ' '; });
  if (result.ends_with('s')) result.pop_back();
  return result;
}

}  // namespace

Fields::Fields(std::string_view body, int64_t most_ids_per_text) {
  try {
    object_ = Json::parse(body, SizeCheck(most_ids_per_text));
  } catch (const Json::exception& error) {
    refuse(fmt::format("the body is not valid JSON: {}", error.what()));
  }
  if (!object_.is_object()) refuse("the body must be a JSON object");
}

const Json* Fields::find(std::string_view name) {
  known_.push_back(name);
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::require(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) refuse(fmt::format("the field {} is missing", name));
  return *value;
}

std::optional<std::string> Fields::text(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(fmt::format("{} must be a string", name));
  return value->get<std::string>();
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(fmt::format("{} must be true or false", name));
  return value->get<bool>();
}

std::optional<int64_t> Fields::integer(std::string_view name, int64_t least) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number_integer() || value->get<double>() < static_cast<double>(least)) {
    refuse(fmt::format("{} must be an integer of at least {}", name, least));
  }
  return static_cast<int64_t>(std::min(value->get<double>(), 1e18));
}

void Fields::expect(std::string_view name, std::initializer_list<std::string_view> harmless) {
  const Json* value = find(name);
  if (value == nullptr || std::ranges::count(harmless, value->dump()) > 0) return;
  refuse(fmt::format("{} would change the result, and this server supports it only as {}", name,
                     fmt::join(harmless.begin(), harmless.end(), " or ")));
}

void Fields::refuse_misspellings() const {
  for (const auto& [name, value] : object_.items()) {
    if (value.is_null() || std::ranges::count(known_, name) > 0) continue;
    const auto meant = std::ranges::find(known_, stem(name), stem);
    if (meant != known_.end()) refuse(fmt::format("there is no field {}; write {}", name, *meant));
  }
}

Truncation Truncation::read(Fields& fields, const jagged::models::Tokenizer& tokenizer,
                            bool by_default) {
  Truncation result{.tokenizer = tokenizer, .is_allowed = by_default};
  // vLLM's, where -1 is the model's limit.
  if (const auto limit = fields.integer("truncate_prompt_tokens", -1)) {
    result.is_allowed = true;
    if (*limit >= 0 && *limit < tokenizer.max_tokens()) {
      result.tokenizer = tokenizer.with_max_tokens(*limit);
    }
  }
  for (const auto name : {"truncate", "truncation", "truncation_direction", "truncation_side"}) {
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    const std::string word =
        lower_case(value->is_string() ? value->get<std::string>() : value->dump());
    if (word == "start" || word == "left") {
      result.asks_to_cut_start = true;
    } else if (word == "true" || word == "end" ||
               (word == "right" && name == std::string("truncate"))) {
      result.is_allowed = true;
    } else if (word == "false" || word == "none") {
      result.is_allowed = false;
    } else if (word != "right") {
      refuse(fmt::format("{} must be true, false or a side", name));
    }
  }
  return result;
}

void Truncation::check(const jagged::models::Tokens& tokens, std::string_view place) const {
  if (!tokens.truncated || (is_allowed && !asks_to_cut_start)) return;
  refuse(fmt::format("{} is longer than the model's limit of {} tokens{}", place,
                     tokenizer.max_tokens(),
                     asks_to_cut_start ? ", and this server does not cut a text's start"
                                       : R"(; shorten it, or send "truncate": true)"));
}

std::string json_text(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace server
