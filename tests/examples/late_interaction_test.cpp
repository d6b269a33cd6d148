// Runs the example late_interaction.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "tests/models/tiny_bert.h"
#include "tests/support/shell.h"

namespace jagged::test {
namespace {

double dot(const TinyBert::Vector& a, const TinyBert::Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double late_interaction(const TinyBert::Rows& query, const TinyBert::Rows& document) {
  double score = 0;
  for (const TinyBert::Vector& q : query) {
    double best = -1;
    for (const TinyBert::Vector& d : document) {
      best = std::max(best, dot(q, d) / std::sqrt(dot(q, q) * dot(d, d)));
    }
    score += best;
  }
  return score;
}

TEST(LateInteractionExample, PrintsTheScoresOfPlainFloat64BestFirst) {
  const TinyBert tiny;
  const std::map<std::string, std::vector<int32_t>> ids = {
      {"a", {2, 13, 3}}, {"cats", {2, 6, 7, 3}}, {"sat.", {2, 8, 10, 3}}};
  std::istringstream printed(run_in_shell(
      fmt::format("'{}' '{}' cats a cats sat.", JAGGED_LATE_INTERACTION, tiny.folder().string())));
  std::vector<double> scores;
  std::vector<std::string> documents;
  double score = 0;
  for (std::string text; printed >> score >> text;) {
    EXPECT_NEAR(
        score,
        late_interaction(tiny.hidden_states(ids.at("cats")), tiny.hidden_states(ids.at(text))),
        1e-4);
    scores.push_back(score);
    documents.push_back(text);
  }
  EXPECT_THAT(documents, testing::UnorderedElementsAre("a", "cats", "sat."));
  EXPECT_TRUE(std::ranges::is_sorted(scores, std::greater()));
}

}  // namespace
}  // namespace jagged::test
