#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "tools/serve/api.h"
#include "tools/serve/fields.h"
#include "tools/serve/refusal.h"
#include "tools/serve/truncation.h"

namespace server {
namespace {

// A string, or an object that has it as its `text`.
std::string read_passage(const Json& value, const std::string& path) {
  const Json& text = value.is_object() && value.contains("text") ? value["text"] : value;
  if (!text.is_string()) refuse(path + " must be a string, or an object whose text is one");
  return text.get<std::string>();
}

std::vector<std::string> read_documents(const Json& list) {
  if (!list.is_array()) refuse("documents must be a list");
  if (std::ssize(list) > kMaxTexts)
    refuse(fmt::format("documents has more than {} texts", kMaxTexts));
  std::vector<std::string> documents;
  for (const Json& document : list) {
    documents.push_back(read_passage(document, fmt::format("documents[{}]", documents.size())));
  }
  return documents;
}

void expect_plain_scores(Fields& fields) {
  fields.expect("rank_fields", {R"(["text"])", "[]"});
  fields.expect("max_chunks_per_doc", {"1"});
  fields.expect("raw_scores", {"false"});
  for (const auto name : {"instruction", "prompt", "prompt_name"}) fields.expect(name, {R"("")"});
  for (const auto name : {"activation", "use_activation"}) fields.expect(name, {"true"});
}

}  // namespace

std::string answer_rerank(std::string_view body, const ServedModels& models, const RunTexts& run) {
  Fields fields(body, 0);
  const RerankingModel& model = models.reranker(fields.text("model"));
  const std::string query = read_passage(fields.require("query"), "query");
  const std::vector<std::string> documents = read_documents(fields.require("documents"));
  // The first is Voyage's name.
  const int64_t top_k = fields.integer("top_k", 1).value_or(kMaxTexts);
  const int64_t top_n = std::min(fields.integer("top_n", 1).value_or(top_k), std::ssize(documents));
  const bool returns_documents = fields.flag("return_documents").value_or(false);
  const auto longest = fields.integer("max_tokens_per_doc", 1);
  const auto truncation =
      Truncation::read(fields, model.reranker.tokenizer(), models.truncate || longest);
  if (longest && truncation.wants_other_side) refuse("max_tokens_per_doc cannot cut on that side");
  expect_plain_scores(fields);
  fields.refuse_misspellings();

  const Texts pairs =
      truncation.tokenizer.encode_pairs(query, documents, {.max_document_tokens = longest});
  for (size_t i = 0; i < pairs.size(); ++i) {
    truncation.check(pairs[i], fmt::format("documents[{}], with the query,", i),
                     "max_tokens_per_doc");
  }
  const std::vector<Row> scores = run(model.run, pairs);

  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return scores[i][0]; });
  order.resize(top_n);
  std::vector<std::string> results;
  for (const size_t i : order) {
    const std::string document =
        returns_documents ? fmt::format(R"(,"document":{{"text":{}}})", json_text(documents[i]))
                          : "";
    results.push_back(
        fmt::format(R"({{"index":{},"relevance_score":{}{}}})", i, scores[i][0], document));
  }
  return fmt::format(R"({{"model":{},"results":[{}],"usage":{{"total_tokens":{}}}}})",
                     json_text(model.name), fmt::join(results, ","), count_tokens(pairs));
}

}  // namespace server
