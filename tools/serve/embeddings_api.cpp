#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/serve/api.h"
#include "tools/serve/fields.h"
#include "tools/serve/refusal.h"
#include "tools/serve/truncation.h"

namespace server {
namespace {

using jagged::models::Tokens;

// For what other servers call the kind of text, such as search_query or RETRIEVAL_DOCUMENT.
const PromptedEncoder& prompt_for_kind(const std::string& kind, const EmbeddingModel& model) {
  const bool is_query = kind.ends_with("query");
  const bool is_document = kind.ends_with("document") || kind.ends_with("passage");
  std::vector<std::string> names = {kind};
  if (is_query) names.emplace_back("query");
  if (is_document) names.insert(names.end(), {"document", "passage", "corpus"});
  const auto& prompts = model.usual.encoder.prompts();
  for (const std::string& name : names) {
    for (const auto& [own, text] : prompts) {
      if (lower_case(own) == name && !text.empty()) return model.prompted.at(own);
    }
  }
  // As in sentence-transformers, these two never take the default prompt.
  if (is_query || is_document) return model.unprompted;
  constexpr std::string_view kNeutral[] = {"classification", "clustering", "semantic_similarity",
                                           "text-matching"};
  const auto has_text = [](const auto& prompt) { return !prompt.second.empty(); };
  if (std::ranges::count(kNeutral, kind) == 0 && std::ranges::any_of(prompts, has_text)) {
    refuse("the model has no prompt for the kind of text " + kind + "; send query or document");
  }
  return model.usual;
}

const PromptedEncoder& choose_prompt(Fields& fields, const EmbeddingModel& model) {
  std::optional<std::string> kind;
  for (const auto name : {"task_type", "task", "input_type"}) {
    if (const auto given = fields.text(name)) kind = lower_case(*given);
  }
  if (const auto name = fields.text("prompt_name")) {
    // This throws, with the names that there are.
    if (!model.prompted.contains(*name))
      model.usual.encoder.with_prompt_named(name->substr(0, 100));
    return model.prompted.at(*name);
  }
  return kind ? prompt_for_kind(*kind, model) : model.usual;
}

class InputReader {
 public:
  InputReader(const jagged::models::Encoder& encoder, const Truncation& truncation)
      : encoder_(encoder), truncation_(truncation) {}

  Texts read(const Json& input) const {
    if (input.is_array() && input.empty()) refuse("input is an empty list");
    if (!input.is_array() || input.front().is_number()) return {read_text(input, "input")};
    if (std::ssize(input) > kMaxTexts)
      refuse(fmt::format("input has more than {} texts", kMaxTexts));
    Texts texts;
    for (const Json& text : input) {
      texts.push_back(read_text(text, fmt::format("input[{}]", texts.size())));
    }
    return texts;
  }

 private:
  Tokens read_text(const Json& text, const std::string& path) const {
    if (text.is_array()) return read_ids(text, path);
    if (!text.is_string()) {
      refuse(fmt::format("{} must be a string or a list, but is {}", path, text.type_name()));
    }
    Tokens tokens;
    try {
      tokens = truncation_.tokenizer.encode(text.get_ref<const std::string&>());
    } catch (const jagged::InvalidArgument& error) {
      refuse(fmt::format("{}: {}", path, error.what()));
    }
    truncation_.check(tokens, path, R"("truncate": true)");
    if (tokens.ids.empty()) refuse(path + " has no tokens");
    return tokens;
  }

  Tokens read_ids(const Json& list, const std::string& path) const {
    if (const int64_t limit = truncation_.tokenizer.max_tokens(); std::ssize(list) > limit) {
      refuse(fmt::format("{} is longer than the model's limit of {} tokens", path, limit));
    }
    expect_own_ids(list, path);
    const auto count = static_cast<uint64_t>(encoder_.vocabulary_size());
    Tokens tokens;
    for (const Json& id : list) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= count) {
        refuse(fmt::format("{}[{}] must be a token id from 0 to {}", path, tokens.ids.size(),
                           count - 1));
      }
      tokens.ids.push_back(id.get<int32_t>());
    }
    tokens.types.resize(tokens.ids.size());
    return tokens;
  }

  // Some clients send the ids of OpenAI's tokenizer, which would give nonsense with no error. The
  // special tokens at the two ends tell them apart.
  void expect_own_ids(const Json& list, const std::string& path) const {
    const auto ends = encoder_.tokenizer().with_prompt("").encode("").ids;
    if (ends.size() != 2 || encoder_.tokenizer().encode("").ids != ends) {
      refuse(path + " must be a text, since this model takes no token ids");
    }
    if (list.size() < 2 || list.front() != ends[0] || list.back() != ends[1]) {
      refuse(fmt::format("{} must be this model's token ids, from {} to {}; or send the text", path,
                         ends[0], ends[1]));
    }
  }

  const jagged::models::Encoder& encoder_;
  const Truncation& truncation_;
};

// How each vector is given back.
struct VectorFormat {
  static VectorFormat read(Fields& fields, const jagged::models::Encoder& encoder) {
    VectorFormat format{.size = encoder.embedding_size()};
    for (const auto name : {"truncate_dim", "output_dimension", "dimensions"}) {
      format.size = fields.integer(name, 1).value_or(format.size);
      if (format.size > encoder.embedding_size()) {
        refuse(fmt::format("{} must be at most {} for this model", name, encoder.embedding_size()));
      }
    }
    const bool is_cut = format.size < encoder.embedding_size();
    format.normalizes = is_cut;
    for (const auto name : {"normalize", "normalized", "normalize_embeddings"}) {
      if (encoder.normalizes()) fields.expect(name, {"true"});
      format.normalizes = fields.flag(name).value_or(format.normalizes);
    }
    // A second time would change the last bits.
    if (encoder.normalizes() && !is_cut) format.normalizes = false;

    const std::string encoding = fields.text("encoding_format").value_or("float");
    if (encoding != "float" && encoding != "base64")
      refuse("encoding_format must be float or base64");
    format.base64 = encoding == "base64";
    return format;
  }

  std::string operator()(Row vector) const {
    vector.resize(size);
    if (normalizes) {
      const auto square = [](double x) { return x * x; };
      const double norm =
          std::sqrt(std::transform_reduce(vector.begin(), vector.end(), 0.0, std::plus(), square));
      for (float& x : vector) x = static_cast<float>(x / std::max(norm, 1e-12));
    }
    if (!base64) return fmt::format("[{}]", fmt::join(vector, ","));
    const size_t bytes = vector.size() * sizeof(float);
    std::string text((bytes + 2) / 3 * 4, '=');
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                    reinterpret_cast<const unsigned char*>(vector.data()), static_cast<int>(bytes));
    return '"' + text + '"';
  }

  int64_t size = 0;
  bool normalizes = false;
  bool base64 = false;
};

void expect_plain_embeddings(Fields& fields) {
  for (const auto name : {"embedding_type", "embedding_types", "output_dtype", "embed_dtype"}) {
    fields.expect(name, {R"("float")", R"("float32")", R"(["float"])"});
  }
  for (const auto name : {"late_chunking", "return_multivector"}) fields.expect(name, {"false"});
  for (const auto name : {"prompt", "instruction"}) {
    if (fields.text(name).value_or("").empty()) continue;
    refuse(
        fmt::format("{} is not supported; use prompt_name, or put it in front of each text", name));
  }
  fields.expect("add_special_tokens", {"true"});
  fields.expect("endianness", {R"("native")", R"("little")"});
}

}  // namespace

std::string answer_embeddings(std::string_view body, const ServedModels& models,
                              const RunTexts& run) {
  Fields fields(body, models.max_tokens());
  const EmbeddingModel& model = models.encoder(fields.text("model"));
  const PromptedEncoder& prompted = choose_prompt(fields, model);
  const Json& input = fields.require("input");
  const auto format = VectorFormat::read(fields, prompted.encoder);
  const auto truncation = Truncation::read(fields, prompted.encoder.tokenizer(), models.truncate);
  expect_plain_embeddings(fields);
  fields.refuse_misspellings();

  const Texts texts = InputReader(prompted.encoder, truncation).read(input);
  std::vector<std::string> items;
  for (Row& vector : run(prompted.run, texts)) {
    items.push_back(fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})",
                                items.size(), format(std::move(vector))));
  }
  return fmt::format(R"({{"object":"list","model":{0},"data":[{1}],)"
                     R"("usage":{{"prompt_tokens":{2},"total_tokens":{2}}}}})",
                     json_text(model.name), fmt::join(items, ","), count_tokens(texts));
}

}  // namespace server
