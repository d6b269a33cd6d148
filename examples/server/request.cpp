#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "server/embeddings_api.h"

namespace server {
namespace {

using Json = nlohmann::json;

// OpenAI's own limit.
constexpr size_t kMostInputs = 2048;
// Of a message, which may quote the client's text.
constexpr size_t kLongestCause = 300;

[[noreturn]] void refuse(const std::string& cause) {
  throw Refusal(400, cause.substr(0, kLongestCause));
}

Json parse_object(std::string_view body) {
  // Nesting costs far more memory than its bytes, and no valid request has any past token lists.
  const auto check_depth = [](int depth, Json::parse_event_t event, const Json&) {
    if ((event == Json::parse_event_t::object_start && depth > 0) ||
        (event == Json::parse_event_t::array_start && depth > 2)) {
      refuse("the body has an object within it, or lists nested deeper than lists of token ids");
    }
    return true;
  };
  try {
    Json object = Json::parse(body, check_depth);
    if (!object.is_object()) refuse("the body must be a JSON object with the field input");
    return object;
  } catch (const Json::exception& error) {
    refuse(fmt::format("the body is not valid JSON: {}", error.what()));
  }
}

[[noreturn]] void refuse_length(const std::string& place, const ServedModel& model) {
  refuse(fmt::format("{} is longer than the model's limit of {} tokens; shorten it", place,
                     model.encoder.tokenizer.max_tokens()));
}

// Some clients send the ids of OpenAI's tokenizer, which would give nonsense with no error.
TokenIds read_ids(const Json& list, const std::string& place, const ServedModel& model) {
  if (std::ssize(list) > model.encoder.tokenizer.max_tokens()) refuse_length(place, model);
  const TokenIds ends = model.encoder.tokenizer.encode("").ids;
  if (list.size() < ends.size() || list.front() != ends.front() || list.back() != ends.back()) {
    refuse(fmt::format("{} must be this model's token ids, from {} to {}; or send the text", place,
                       ends.front(), ends.back()));
  }
  const auto count = static_cast<uint64_t>(model.encoder.model.config.vocabulary_size);
  TokenIds ids;
  for (const Json& id : list) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= count) {
      refuse(fmt::format("{}[{}] must be a token id from 0 to {}", place, ids.size(), count - 1));
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

TokenIds read_text(const Json& text, const std::string& place, const ServedModel& model) {
  if (text.is_array()) return read_ids(text, place, model);
  if (!text.is_string()) {
    refuse(fmt::format("{} must be a string or a list, but is {}", place, text.type_name()));
  }
  bert::Tokens tokens = model.encoder.tokenizer.encode(text.get_ref<const std::string&>());
  if (tokens.truncated && !model.truncate) refuse_length(place, model);
  return std::move(tokens.ids);
}

std::vector<TokenIds> read_input(const Json& input, const ServedModel& model) {
  if (input.is_array() && input.empty()) refuse("input is an empty list");
  if (!input.is_array() || input.front().is_number()) return {read_text(input, "input", model)};
  if (input.size() > kMostInputs) {
    refuse(fmt::format("input has {} texts, more than {}", input.size(), kMostInputs));
  }
  std::vector<TokenIds> texts;
  for (const Json& text : input) {
    texts.push_back(read_text(text, fmt::format("input[{}]", texts.size()), model));
  }
  return texts;
}

}  // namespace

EmbeddingsRequest parse_request(std::string_view body, const ServedModel& model) {
  const Json object = parse_object(body);
  const int64_t size = model.encoder.model.config.hidden_size;
  EmbeddingsRequest request;
  for (const auto& [field, value] : object.items()) {
    if (value.is_null()) continue;
    if (field == "input") {
      request.texts = read_input(value, model);
    } else if (field == "encoding_format") {
      if (value != "float" && value != "base64") refuse("encoding_format must be float or base64");
      request.base64 = value == "base64";
    } else if (field == "dimensions") {
      if (value != size) refuse(fmt::format("dimensions must be {} for this model", size));
    } else if (field == "model" || field == "user") {
      if (!value.is_string()) refuse(field + " must be a string");
    } else {
      refuse("there is no field named " + field);
    }
  }
  if (request.texts.empty()) refuse("the field input is missing");
  return request;
}

}  // namespace server
