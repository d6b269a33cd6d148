// The decoder's scheduler, files and devices. tests/python holds its logits to transformers'.

#include <fmt/format.h>

#include <map>
#include <set>

#include "jagged/models/scheduler.h"
#include "jagged/models/trainer.h"
#include "src/models/decoder/model.h"
#include "tests/io/files.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

using models::TokenIds;
using Prompts = std::vector<TokenIds>;

JAGGED_TEST_ON(devices(), Decoder);

// A folder with a random Phi-3 of 50 tokens and 64 positions, whose LongRoPE switches after 20.
class TinyPhi {
 public:
  TinyPhi() {
    write_config("");
    Random random(1);
    const auto add = [&](const std::string& module, const Shape& sizes) {
      weights.push_back({module + ".weight", to(random.normal(sizes) / 3, DType::bfloat16)});
    };
    add("model.embed_tokens", {50, 16});
    add("model.norm", {16});
    add("lm_head", {50, 16});
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
      add(layer + "input_layernorm", {16});
      add(layer + "post_attention_layernorm", {16});
      add(layer + "self_attn.qkv_proj", {32, 16});
      add(layer + "self_attn.o_proj", {16, 16});
      add(layer + "mlp.gate_up_proj", {48, 16});
      add(layer + "mlp.down_proj", {16, 24});
    }
  }

  // Puts more members, as in `, "a": 1`, after the usual ones, which they override.
  void write_config(const std::string& members) const {
    folder.write("config.json", R"({"model_type": "phi3", "vocab_size": 50, "hidden_size": 16,
        "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 1, "max_position_embeddings": 64, "sliding_window": 30,
        "original_max_position_embeddings": 20, "rope_scaling": {"type": "longrope",
        "short_factor": [1, 1, 2, 2], "long_factor": [3, 5, 7, 9]})" +
                                    members + "}");
  }

  models::Decoder load(std::optional<DType> dtype = DType::float32) const {
    save_safetensors(folder / "model.safetensors", weights);
    return models::Decoder::load(folder.path(), {.dtype = dtype});
  }

  Folder folder;
  std::vector<NamedTensor> weights;
};

Prompts prompts_of(const Ints& lengths) {
  Random random(2);
  Prompts prompts;
  for (const int64_t length : lengths) {
    std::ranges::generate(prompts.emplace_back(length), [&] { return random.between(0, 49); });
  }
  return prompts;
}

Prompts complete(const models::Decoder& model, const Prompts& prompts, int64_t count,
                 const models::SchedulerOptions& options = {.cache_tokens = 400}) {
  models::Scheduler scheduler(model, options);
  for (int64_t i = 0; i < std::ssize(prompts); ++i) scheduler.submit({i, prompts[i], count});
  Prompts results(prompts.size());
  while (!scheduler.is_idle()) {
    for (const models::Completion& done : scheduler.step()) results.at(done.id) = done.tokens;
  }
  EXPECT_THAT(scheduler.stats().retrace_reasons, testing::IsEmpty());
  return results;
}

auto throws(const std::string& message) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(message));
}

TEST_P(Decoder, ATightBatchGivesWhatEachPromptGivesAloneOnTheReference) {
  const TinyPhi tiny;
  const Prompts prompts = prompts_of({18, 1, 35, 9, 20});
  Prompts expected;
  with_context({.kernels = Kernels::reference}, [&] {
    for (const TokenIds& ids : prompts) expected.push_back(complete(tiny.load(), {ids}, 5)[0]);
  });
  EXPECT_EQ(complete(tiny.load(), prompts, 5,
                     {.token_budget = 10, .prefill_chunk = 8, .cache_tokens = 96}),
            expected);
}

TEST_P(Decoder, ARepetitionPenaltyLowersEachTokenThatTheSequenceHas) {
  const TinyPhi tiny;
  const Prompts prompts = {{31, 32, 0, 49, 31}, {7}, prompts_of({17})[0]};
  const Prompts plain = complete(tiny.load(), prompts, 6);
  for (const float penalty : {1.5F, 0.5F}) {
    tiny.folder.write("generation_config.json",
                      fmt::format(R"({{"repetition_penalty": {}}})", penalty));
    const models::Decoder model = tiny.load();
    Prompts expected;
    for (TokenIds ids : prompts) {
      TokenIds& added = expected.emplace_back();
      while (added.size() < 6) {
        const JaggedTensor batch(tensor(ids), Ragged::from_lengths(Ints{std::ssize(ids)}));
        Floats logits = floats(last_token(model.logits(batch)));
        for (const int32_t id : std::set(ids.begin(), ids.end())) {
          logits[id] *= logits[id] < 0 ? penalty : 1 / penalty;
        }
        ids.push_back(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin()));
        added.push_back(ids.back());
      }
    }
    EXPECT_NE(expected, plain);
    EXPECT_EQ(
        complete(model, prompts, 6, {.token_budget = 10, .prefill_chunk = 8, .cache_tokens = 96}),
        expected);
  }
}

void expect_graphs_to_give_the_eager_tokens(const TinyPhi& tiny, double temperature = 0) {
  // In 16 bits, cuBLAS's last bits could turn a near tie.
  const models::Decoder model = tiny.load(DType::float32);
  const Prompts prompts = prompts_of({2, 18, 1, 3, 2, 2, 5, 1, 4});
  const auto run = [&](bool replays) {
    models::Scheduler scheduler(model, {.cache_tokens = 400,
                                        .replays_graphs = replays,
                                        .temperature = temperature,
                                        .top_k = 9,
                                        .top_p = 0.9});
    // They end one by one, which takes the batch from a graph of 16 to one of 8.
    for (int64_t i = 0; i < std::ssize(prompts); ++i)
      scheduler.submit({i, prompts[i], 3 + i % 7, i});
    Prompts results(prompts.size());
    while (!scheduler.is_idle()) {
      for (const models::Completion& done : scheduler.step()) results.at(done.id) = done.tokens;
    }
    EXPECT_EQ(scheduler.stats().captures, replays ? 2 : 0);
    return results;
  };
  EXPECT_EQ(run(true), run(false));
}

TEST_F(CudaTest, DecodeStepsReplayAsGraphs) {
  const TinyPhi tiny;
  EXPECT_EQ(tiny.load(std::nullopt).dtype(), DType::bfloat16);
  expect_graphs_to_give_the_eager_tokens(tiny);
}

TEST_F(CudaTest, SampledStepsWithARepetitionPenaltyReplayAsGraphs) {
  const TinyPhi tiny;
  tiny.folder.write("generation_config.json", R"({"repetition_penalty": 1.5})");
  expect_graphs_to_give_the_eager_tokens(tiny, 0.8);
}

TEST_P(Decoder, ALayerSpendsNoKernelOnAResidualAndOneOnItsGate) {
  const models::llama::Model model = impl_of(TinyPhi().load()).model;
  PagedKVCache cache = model.make_cache(16);
  const JaggedTensor ids = to(counting(Ints{3}, {}), DType::int32);
  const auto program = compile([&](const JaggedTensor& x, const PagedKV& kv, const Tensor& whole) {
    return model(x, kv, whole);
  });
  PagedKV kv = cache.extend({cache.add()}, {3});
  if (builds_raggeds_on_gpu()) kv.lengths = Ragged::from_lengths(tensor(Ints{3}));
  program(ids, kv, tensor(Ints{3}));
  std::map<std::string, int> counts;
  const Trace trace = program.traces().at(0);
  for (const auto& node : trace.nodes) ++counts[node.operation];
  EXPECT_EQ(counts["rms_norm.residual_kept"], 3);
  EXPECT_EQ(counts["rms_norm.residual"], 1);
  EXPECT_EQ(counts["add"] + counts["silu"] + counts["mul"], 0);
}

TEST_P(Decoder, TrainsAsTheReferenceDoes) {
  const auto losses = [] {
    const models::Decoder model = TinyPhi().load();
    models::Trainer trainer(model, models::initial_adapters(model, 4), 0.5);
    Floats all;
    for (const Ints& lengths : {Ints{22, 3}, Ints{5}, Ints{22, 0, 2}}) {
      all.push_back(floats(trainer.step(prompts_of(lengths)).loss)[0]);
    }
    EXPECT_EQ(trainer.traces().size(), 2);
    return all;
  };
  EXPECT_THAT(losses(), testing::Pointwise(testing::FloatNear(1e-4),
                                           with_context({.kernels = Kernels::reference}, losses)));
}

TEST(DecoderOnHost, ALaterRequestJoinsAndLeavesWhileAnotherRuns) {
  const models::Decoder model = TinyPhi().load();
  models::Scheduler scheduler(model, {.token_budget = 9, .prefill_chunk = 8, .cache_tokens = 96});
  const Prompts prompts = prompts_of({2, 17, 8});
  scheduler.submit({0, prompts[0], 9});
  std::map<int64_t, int> last_steps;
  for (int step = 1; !scheduler.is_idle(); ++step) {
    for (const models::Completion& done : scheduler.step()) last_steps[done.id] = step;
    if (step > 1) continue;
    scheduler.submit({1, prompts[1], 1});
    scheduler.submit({2, prompts[2], 1});
  }
  // The second takes chunks of 8, 8 and 1. Beside its last, 7 tokens are too few for the third.
  EXPECT_EQ(last_steps, (std::map<int64_t, int>{{0, 9}, {1, 4}, {2, 5}}));
}

TEST(DecoderOnHost, TheDefaultCacheHoldsAllRequestsInWholePages) {
  const TinyPhi tiny;
  const auto limits = models::DecoderLimits::read(tiny.folder.path());
  EXPECT_THAT(limits, testing::FieldsAre(50, 64));
  // The last token of each is never cached, and none goes past the last position.
  EXPECT_EQ(models::default_cache_tokens(tiny.load(), {{0, {1}, 16}, {1, {1}, 17}, {2, {1}, 999}}),
            16 + 32 + 64);
}

TEST(DecoderOnHost, StopsAtAnEndTokenOrTheLastPosition) {
  const TinyPhi tiny;
  const Prompts prompts = prompts_of({60, 64});
  const Prompts whole = complete(tiny.load(), prompts, INT64_MAX);
  EXPECT_THAT(whole, testing::ElementsAre(testing::SizeIs(5), testing::SizeIs(1)));
  tiny.folder.write("generation_config.json",
                    fmt::format(R"({{"eos_token_id": [99, {}]}})", whole[0][0]));
  EXPECT_EQ(complete(tiny.load(), prompts, 9)[0], TokenIds{whole[0][0]});
  EXPECT_EQ(complete(tiny.load(), prompts, 9, {.cache_tokens = 64, .stops_at_end_tokens = false}),
            whole);
}

TEST(DecoderOnHost, ARequestThatMeetsNanEndsAlone) {
  const TinyPhi tiny;
  const Prompts expected = complete(tiny.load(), {{1, 2}}, 1);
  copy_(std::get<Tensor>(tiny.weights[0].tensor)[7], full({}, NAN));
  const models::Decoder model = tiny.load();
  models::Scheduler scheduler(model, {.cache_tokens = 64});
  scheduler.submit({0, {1, 2}, 1});
  scheduler.submit({1, {7}, 5});
  EXPECT_THAT(scheduler.step(),
              testing::ElementsAre(testing::FieldsAre(0, expected[0], models::Ending::complete),
                                   testing::FieldsAre(1, TokenIds(), models::Ending::not_finite)));
  EXPECT_TRUE(scheduler.is_idle());
}

TEST(DecoderOnHost, AStepThatThrowsCanBeTakenAgain) {
  const models::Decoder model = TinyPhi().load();
  auto& norm = const_cast<models::llama::RmsNorm&>(impl_of(model).model.norm);
  models::Scheduler scheduler(model, {.cache_tokens = 16});
  scheduler.submit({0, prompts_of({12})[0], 1});
  const Tensor weight = std::exchange(norm.weight, ones({3}));
  EXPECT_THAT([&] { scheduler.step(); }, throws("rms_norm"));
  norm.weight = weight;
  EXPECT_EQ(scheduler.step().at(0).tokens, complete(model, prompts_of({12}), 1)[0]);
}

TEST(DecoderOnHost, ReadsEitherOfTwoTiedTables) {
  TinyPhi tiny;
  tiny.write_config(
      R"(, "tie_word_embeddings": true, "max_length": 9, "_attn_implementation": "eager")");
  tiny.weights.erase(tiny.weights.begin() + 2);
  const Prompts expected = complete(tiny.load(), {{1, 2}}, 4);
  tiny.weights[0].name = "lm_head.weight";
  EXPECT_EQ(complete(tiny.load(), {{1, 2}}, 4), expected);
}

TEST(DecoderOnHost, ATrainerLowersTheLossAndItsAdaptersGenerate) {
  const models::Decoder model = TinyPhi().load();
  const Prompts batch = {{3, 9, 4}, {}, {8, 1}};
  models::Trainer trainer(model, models::initial_adapters(model, 4), 0.5);
  for (int step = 0; step < 40; ++step) trainer.step(batch);
  EXPECT_EQ(complete(model.with(trainer.adapters()), {{3, 9}, {8}}, 1), (Prompts{{4}, {1}}));
  EXPECT_NE(complete(model, {{3, 9}, {8}}, 1), (Prompts{{4}, {1}}));
  EXPECT_THAT([&] { model.with({{"q_proj", {}}}); }, throws("no projection q_proj"));
  EXPECT_INVALID(initial_adapters(model, -1), "the rank must be from 1");
  EXPECT_INVALID(trainer.step({{3}, {}}), "nothing to predict");
}

TEST(DecoderOnHost, RefusesWhatCouldNeverRun) {
  TinyPhi tiny;
  const models::Decoder model = tiny.load();
  EXPECT_THAT([&] { complete(model, {{1}}, 17, {.cache_tokens = 16}); },
              throws("request 0 may need a cache of 32 tokens, but the cache holds 16"));
  EXPECT_THAT([&] { complete(model, {{50}}, 1); }, throws("the id 50, but the model has 50"));
  EXPECT_THAT([&] { complete(model, {{}}, 1); }, throws("has 0 ids, but the model takes 1 to 64"));
  EXPECT_THAT([&] { complete(model, {{1}}, 0); }, throws("set max_new_tokens"));
  EXPECT_THAT([&] { complete(model, {}, 1, {.token_budget = 64}); },
              throws("prefill chunk of 512"));
  tiny.weights.push_back({"model.layers.0.self_attn.q_norm.weight", ones({8})});
  EXPECT_THAT([&] { tiny.load(); }, throws("q_norm.weight, for which config.json has no place"));
}

TEST(DecoderOnHost, ASettingThatItDoesNotSupportIsAnError) {
  const TinyPhi tiny;
  for (const auto& [members, message] : std::map<std::string, std::string>{
           {R"("model_type": "gemma")", "model_type is \"gemma\""},
           {R"("model_type": "llama")", "sliding_window is 30, but a llama model has no window"},
           {R"("hidden_act": "gelu")", "hidden_act is \"gelu\""},
           {R"("is_causal": false)", "is_causal is false"},
           {R"("attention_chunk_size": 8)", "attention_chunk_size is 8"},
           {R"("layer_types": ["sliding_attention", "full_attention"])", "layer_types.1 is"},
           {R"("per_layer_config": {"0": {"rms_norm_eps": 1}})", "per_layer_config is"},
           {R"("architectures": ["Phi3ForSequenceClassification"])", "architectures.0 is"},
           {R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1)",
            "use_sliding_window is true"},
           {R"("num_beams": 4)", "config.json: num_beams is 4"},
           {R"("repetition_penalty": 0)", "must be above 0"},
           {R"("quantization_config": {"bits": 4})", "quantization_config is {\"bits\":4}"},
           {R"("auto_map": {"AutoModel": "own.Model"})", "needs code of its own"},
           {R"("rope_scaling": {"type": "dynamic"})", "rope_scaling.type is \"dynamic\""},
           {R"("rope_scaling": {"full_attention": {}})", "rope_scaling.full_attention is"},
           {R"("partial_rotary_factor": 0.5)",
            "short_factor is [1,1,2,2], but must be a list of 2"},
           {R"("num_key_value_heads": 3)", "does not divide num_attention_heads"},
           {R"("intermediate_size": 25)", "is bf16[48, 16], but config.json calls for"}}) {
    tiny.write_config(", " + members);
    EXPECT_THAT([&] { tiny.load(); }, throws(message));
  }
}

}  // namespace
}  // namespace jagged::test
