#include "jagged/models/encoder.h"

#include <array>
#include <numeric>

#include "jagged/models/workers.h"
#include "tests/models/tiny_bert.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using Ids = std::vector<int32_t>;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<Ids> some_texts() {
  return {{2, 5, 6, 8, 3}, {2, 3}, Ids(TinyBert::kPositions, 15), {0}, {2, 11, 12, 1, 7, 9, 3}};
}

JaggedTensor batch_of(const std::vector<Ids>& texts) {
  std::vector<Tensor> sequences;
  sequences.reserve(texts.size());
  for (const Ids& ids : texts) sequences.push_back(tensor(ids));
  return from_sequences(sequences);
}

void expect_near(const Tensor& actual, const TinyBert::Vector& expected) {
  EXPECT_THAT(floats(actual), testing::Pointwise(testing::DoubleNear(2e-5), expected));
}

void expect_hidden_states(const TinyBert& tiny) {
  const std::vector<Ids> texts = some_texts();
  const JaggedTensor hidden = models::Encoder::load(tiny.folder()).hidden_states(batch_of(texts));
  for (size_t i = 0; i < texts.size(); ++i) {
    const TinyBert::Rows expected = tiny.hidden_states(texts[i]);
    ASSERT_EQ(hidden[i].size(0), expected.size());
    for (size_t j = 0; j < expected.size(); ++j) expect_near(hidden[i][j], expected[j]);
  }
}

JAGGED_TEST_ON(devices(), Bert);

TEST_P(Bert, MatchesPlainFloat64) { expect_hidden_states(TinyBert()); }

TEST_P(Bert, ReadsOldNamesUnderAPrefixIn16Bits) {
  const TinyBert tiny;
  const auto rename = [](const std::string& name) {
    const size_t norm = name.find("LayerNorm.");
    if (norm == std::string::npos) return "bert." + name;
    return "bert." + name.substr(0, norm + 10) + (name.ends_with("bias") ? "beta" : "gamma");
  };
  tiny.write_weights(rename, DType::bfloat16);
  expect_hidden_states(tiny);
}

TEST_P(Bert, PoolsAndNormalizesAsTheFolderSays) {
  const TinyBert tiny;
  const Ids ids = some_texts().back();
  const auto encode = [&] {
    return models::Encoder::load(tiny.folder())(batch_of(some_texts()))[-1];
  };
  expect_near(encode(), tiny.mean_hidden_state(ids));

  const TinyBert::Rows hidden = tiny.hidden_states(ids);
  tiny.write_modules({"Pooling"}, R"({"pooling_mode_cls_token": true})");
  expect_near(encode(), hidden[0]);

  TinyBert::Vector most = hidden[0];
  for (const TinyBert::Vector& row : hidden) {
    for (size_t d = 0; d < row.size(); ++d) most[d] = std::max(most[d], row[d]);
  }
  const double norm = std::sqrt(std::inner_product(most.begin(), most.end(), most.begin(), 0.0));
  for (double& value : most) value /= norm;
  tiny.write_modules({"Pooling", "Normalize"}, R"({"pooling_mode": "max"})");
  expect_near(encode(), most);
}

TEST_P(Bert, LeavesThePromptOutOfThePoolingIfTheFolderSaysSo) {
  const TinyBert tiny;
  tiny.write_modules({"Pooling"},
                     R"({"pooling_mode": ["lasttoken", "mean"], "include_prompt": false})");
  tiny.write("config_sentence_transformers.json", R"({"prompts": {"query": "the cat "}})");
  const auto plain = models::Encoder::load(tiny.folder());
  const models::Encoder encoder = plain.with_prompt_named("query");
  const TinyBert::Rows hidden = tiny.hidden_states({2, 5, 6, 8, 3});
  TinyBert::Vector expected = hidden[4];
  for (int d = 0; d < TinyBert::kHidden; ++d) expected.push_back((hidden[3][d] + hidden[4][d]) / 2);
  const JaggedTensor ids = to(encoder.tokenizer().encode_batch({"sat"}).ids, current_device());
  expect_near(encoder(ids)[0], expected);
  EXPECT_EQ(encoder.embedding_size(), expected.size());
  EXPECT_INVALID(plain.with_prompt_named("passage"), "it has query");
}

TEST_P(Bert, RefusesAnUnknownIdAndATextPastTheLastPosition) {
  const auto encoder = models::Encoder::load(TinyBert().folder());
  EXPECT_INVALID(encoder.hidden_states(batch_of({{2, 16}})), "16");
  EXPECT_INVALID(encoder.hidden_states(batch_of({{2}, Ids(TinyBert::kPositions + 1)})),
                 "sequence 1 has 21 ids, but the model takes 0 to 20");
  EXPECT_INVALID(encoder(batch_of({{2}, {}})), "sequence 1 has 0 ids, but the model takes 1 to");
}

TEST(BertConfig, ChoosesTheActivation) {
  TinyBert tiny;
  tiny.write_config(R"("hidden_act": "relu")");
  tiny.activation = [](double x) { return std::max(x, 0.0); };
  expect_hidden_states(tiny);

  tiny.write_config(R"("hidden_act": "gelu_new")");
  tiny.activation = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  };
  expect_hidden_states(tiny);
}

TEST(BertConfig, TheLimitIsTheRecipesOrElseTheTokenizersAndNeverPastThePositions) {
  const TinyBert tiny;
  const auto limit = [&] { return models::Tokenizer::load(tiny.folder()).max_tokens(); };
  EXPECT_EQ(limit(), 20);
  tiny.write("tokenizer_config.json", R"({"model_max_length": 1000000000000000019884624838656})");
  EXPECT_EQ(limit(), 20);
  tiny.write("tokenizer_config.json", R"({"model_max_length": 9})");
  EXPECT_EQ(limit(), 9);
  tiny.write("tokenizer_config.json", R"({"max_len": 8})");
  EXPECT_EQ(limit(), 8);
  tiny.write_modules({"Pooling"}, "{}");
  tiny.write("sentence_bert_config.json", "{}");
  tiny.write("sentence_distilbert_config.json", R"({"max_seq_length": 11})");
  EXPECT_EQ(limit(), 11);
  tiny.write("sentence_bert_config.json", R"({"max_seq_length": 12})");
  EXPECT_EQ(limit(), 12);
}

void expect_refusal(const TinyBert& tiny, const std::string& message) {
  EXPECT_THAT([&] { models::Encoder::load(tiny.folder()); },
              ThrowsMessage<Error>(HasSubstr(message)));
}

TEST(BertConfig, RefusesAnotherModel) {
  const TinyBert tiny;
  for (const auto& [members, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("model_type": "electra")", "any other model needs an onnx/model.onnx"},
           {R"("model_type": null)", "has no tokenizer.json"},
           {R"("hidden_act": "swish")", R"(hidden_act is "swish")"},
           {R"("position_embedding_type": "relative_key")", "position_embedding_type"},
           {R"("is_decoder": true)", "is_decoder is true"},
           {R"("auto_map": {"AutoModel": "own.Model"})", "code of its own"},
           {R"("architectures": ["BertForSequenceClassification"])",
            "use jagged-serve or models::Reranker"},
           {R"("architectures": ["BertForQuestionAnswering"])", "architectures.0 is"},
           {R"("architectures": ["LlamaForCausalLM"])", "use jagged-generate or models::Decoder"},
           {R"("quantization_config": {"bits": 8})", "quantization_config is"},
           {R"("transformers_weights": "other.safetensors")", "transformers_weights is"},
           {R"("num_attention_heads": 5)", "does not divide"},
           {R"("num_attention_heads": 0)", "must be an integer from 1"},
           {R"("hidden_size": "24")", "must be an integer"},
           {R"("layer_norm_eps": -1)", "layer_norm_eps is -1"},
           {R"("intermediate_size": 41)", "is f32[40, 24], but config.json calls for"},
           {R"("num_hidden_layers": 3)", "encoder.layer.2"},
           {R"("vocab_size": 15)", "Café has id 15, but the model has 15 tokens"},
           {R"("tokenizer_class": "BertJapaneseTokenizer")", "BertJapaneseTokenizer"},
           {",", "cannot read"}}) {
    tiny.write_config(members);
    expect_refusal(tiny, message);
  }
}

TEST(BertConfig, RefusesAnIntegerDtypeAndAClassifierWithNoHead) {
  const TinyBert tiny;
  EXPECT_INVALID(models::Encoder::load(tiny.folder(), {.dtype = DType::int8}), "dtype is i8");
  const auto load = [&] { models::Classifier::load(tiny.folder()); };
  tiny.write_weights([](const std::string& name) { return "bert." + name; }, DType::float32);
  EXPECT_THAT(load, ThrowsMessage<FileError>(HasSubstr("has no classifier")));
}

TEST(BertConfig, RefusesWhatWouldChangeTheVectors) {
  for (const auto& [file, content, message] : std::vector<std::array<std::string, 3>>{
           {"Pooling/config.json", R"({"pooling_mode": "median"})", "no such pooling"},
           {"Normalize/config.json", R"({"module_input_name": "token_embeddings"})", "input_name"},
           {"modules.json", "[]", "must be a Transformer"},
           {"config_sentence_transformers.json", R"({"default_prompt_name": "x"})", "not among"},
           {"config_sentence_transformers.json", R"({"model_type": "SparseEncoder"})", "Sparse"},
           {"sentence_bert_config.json", R"({"max_seq_length": 1})", "no room"},
           {"sentence_bert_config.json", R"({"model_args": {"a": 1}})", "model_args"},
           {"tokenizer_config.json", R"({"truncation_side": "middle"})", "truncation_side"},
           {"tokenizer_config.json", R"({"do_lower_case": "no"})", "true or false"},
           {"tokenizer_config.json", R"({"cls_token": "<s>"})", "the vocabulary has no <s>"},
           {"tokenizer_config.json", std::string(100000, '[') + std::string(100000, ']'),
            "nested too deeply"},
           {"tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}}})",
            R"(model.type is "BPE")"},
           {"tokenizer_config.json", R"({"padding_side": "left"})", "padding_side"},
           {"tokenizer_config.json", R"({"model_input_names": ["input_ids"]})", "see padding"},
           {"tokenizer_config.json", R"({"auto_map": ["own.Tokenizer", null]})", "auto_map"},
           {"tokenizer_config.json", R"({"sep_token": null})", "sep_token is not set"},
           {"sentence_xlnet_config.json", R"({"query_length": 4})", "query_length"},
           {"config_sentence_transformers.json", R"({"model_type": "CrossEncoder"})", "scores"},
           {"adapter_config.json", "{}", "names an adapter"},
           {"added_tokens.json", R"({"dog": 16})", "dog has id 16"},
           {"vocab.txt", "", "the vocabulary has no [UNK]"}}) {
    const TinyBert tiny;
    tiny.write_modules({"Pooling", "Normalize"}, "{}");
    tiny.write(file, content);
    expect_refusal(tiny, message);
  }
  const TinyBert tiny;
  tiny.write_modules({"Pooling", "LSTM"}, "{}");
  expect_refusal(tiny, "LSTM");
  tiny.write_modules({"Normalize"}, "{}");
  expect_refusal(tiny, "followed by Pooling");
}

TEST(BertConfig, AcceptsWhatChangesNoVector) {
  const TinyBert tiny;
  tiny.write_config(R"("architectures": ["BertForSequenceClassification"], "auto_map": {})");
  tiny.write_modules({"Pooling", "Dropout"}, R"({"include_prompt": false})");
  tiny.write("config_sentence_transformers.json", R"({"truncate_dim": 24, "prompts": {"a": "b"}})");
  tiny.write("sentence_bert_config.json", R"({"model_args": {"trust_remote_code": true}})");
  tiny.write("tokenizer_config.json", R"({"tokenizer_class": "ElectraTokenizerFast"})");
  expect_near(models::Encoder::load(tiny.folder())(batch_of(some_texts()))[-1],
              tiny.mean_hidden_state(some_texts().back()));
}

TEST(BertConfig, TakesNoPartOfAModelsNameForATask) {
  const TinyBert tiny;
  tiny.write_config(R"("architectures": ["RoFormerModel"])");
  EXPECT_EQ(models::Encoder::load(tiny.folder()).embedding_size(), TinyBert::kHidden);
}

TEST(BertConfig, RefusesOptionsThatSentenceTransformersWouldNotRead) {
  const TinyBert tiny;
  tiny.write("config_sentence_transformers.json", R"({"truncate_dim": 8})");
  expect_refusal(tiny, "but not their modules.json");
}

TEST(BertConfig, NamesAMissingFile) {
  for (const std::string file :
       {"config.json", "vocab.txt", "model.safetensors", "modules.json", "Pooling/config.json"}) {
    const TinyBert tiny;
    tiny.write_modules({"Pooling"}, "{}");
    tiny.write("sentence_bert_config.json", R"({"max_seq_length": 12})");
    std::filesystem::remove(tiny.folder() / file);
    expect_refusal(tiny, file);
  }
}

TEST(BertWorkers, GiveTheSameBitsWithAnyThreadsAndBudget) {
  const models::Encoder encoder = models::Encoder::load(TinyBert().folder());
  Random random(1);
  std::vector<Ids> texts(40);
  for (Ids& ids : texts) {
    ids.resize(random.between(1, TinyBert::kPositions));
    for (int32_t& id : ids) id = static_cast<int32_t>(random.between(0, 15));
  }
  const JaggedTensor ids = batch_of(texts);
  for (const auto& [threads, budget] : {std::pair(1, 1), {2, 50}, {3, 7}, {4, 200}, {3, 10000}}) {
    models::Workers workers({.threads = threads, .token_budget = budget});
    int64_t reported = 0;
    const Tensor vectors = workers.encode(encoder, ids, [&](int64_t n) { reported += n; });
    EXPECT_EQ(floats(vectors), floats(encoder(ids)));
    EXPECT_EQ(reported, ids.numel());
  }
}

TEST(BertWorkers, PassOnAThreadsErrorAndStayUsable) {
  const models::Encoder encoder = models::Encoder::load(TinyBert().folder());
  models::Workers workers({.threads = 2, .token_budget = 2});
  std::vector<Ids> texts(10, {2, 3});
  texts[1] = {2, 99};
  EXPECT_INVALID(workers.encode(encoder, batch_of(texts)),
                 "counting from text 1: embedding: id 99");
  EXPECT_INVALID(models::Workers({.token_budget = 0}), "token_budget = 0 is not positive");
  texts[1] = {2, 4};
  EXPECT_EQ(floats(workers.encode(encoder, batch_of(texts))), floats(encoder(batch_of(texts))));
}

}  // namespace
}  // namespace jagged::test
