#include "jagged/models/reranker.h"

#include <cmath>

#include "jagged/models/workers.h"
#include "tests/io/files.h"
#include "tests/models/tiny_bert.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

std::vector<std::string> some_documents() {
  return {"a", "cats sat.", "", "a a a a a a a a a a a a a a a a a a", "a", "中文"};
}

JAGGED_TEST_ON(devices(), CrossEncoder);

TEST_P(CrossEncoder, RanksByTheSigmoidOfPlainFloat64) {
  const TinyBert tiny(1);
  const auto reranker = models::Reranker::load(tiny.folder());
  const auto pairs = reranker.tokenizer().encode_pairs("the cat", some_documents());
  const std::vector<models::RankedDocument> ranking = reranker.rank("the cat", some_documents());
  ASSERT_EQ(ranking.size(), pairs.size());
  for (const auto& [index, score, truncated] : ranking) {
    const double logit = tiny.logits(pairs[index].ids, pairs[index].types)[0];
    EXPECT_NEAR(score, 1 / (1 + std::exp(-logit)), 2e-5);
    EXPECT_EQ(truncated, index == 3);
  }
  EXPECT_TRUE(std::ranges::is_sorted(ranking, std::greater(), &models::RankedDocument::score));
  EXPECT_TRUE(reranker.rank("the cat", {}).empty());
}

TEST_P(CrossEncoder, WithSeveralLabelsIsAClassifierOfPairs) {
  const TinyBert tiny(3);
  tiny.write_config(R"("sbert_ce_default_activation_function": "torch.nn.Identity")");
  EXPECT_FILE_ERROR(models::Reranker::load(tiny.folder()), "gives 3 labels", "Classifier");

  const auto classifier = models::Classifier::load(tiny.folder());
  const auto pairs = classifier.tokenizer().encode_pairs("the cat", {"sat"});
  const auto batch = models::TokenBatch::of(pairs);
  EXPECT_THAT(
      floats(classifier.logits(batch)),
      testing::Pointwise(testing::DoubleNear(2e-5), tiny.logits(pairs[0].ids, pairs[0].types)));
  EXPECT_INVALID(classifier(batch.ids), "needs token types");
}

TEST(CrossEncoderOnCpu, GivesTheSameBitsOnAnyWorkers) {
  const auto reranker = models::Reranker::load(TinyBert(1).folder());
  const auto pairs =
      models::TokenBatch::of(reranker.tokenizer().encode_pairs("a", some_documents()));
  EXPECT_EQ(floats(models::Workers({.threads = 2, .token_budget = 7}).score(reranker, pairs)),
            floats(reranker(pairs)));
}

TEST(CrossEncoderOnCpu, IsToldFromOtherModelsByItsFolder) {
  const TinyBert tiny(1);
  EXPECT_FALSE(models::is_cross_encoder(tiny.folder()));
  tiny.write_config(R"("architectures": ["BertForTokenClassification"])");
  EXPECT_FILE_ERROR(models::Reranker::load(tiny.folder()), "config.json", "whole texts");
  tiny.write_config(R"("architectures": ["BertForSequenceClassification"])");
  EXPECT_TRUE(models::is_cross_encoder(tiny.folder()));
  tiny.write_modules({"Pooling"}, "{}");
  EXPECT_FALSE(models::is_cross_encoder(tiny.folder()));
  EXPECT_FILE_ERROR(models::Reranker::load(tiny.folder()), "modules.json", "use an Encoder");
}

}  // namespace
}  // namespace jagged::test
