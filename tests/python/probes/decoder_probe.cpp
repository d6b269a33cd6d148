// jagged-decoder-probe: gives logits or gradients, so that Python can compare them with others.

#include <jagged/jagged.h>
#include <jagged/models/trainer.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "src/models/decoder/model.h"
#include "src/models/decoder/step.h"
#include "tools/generate/prompts.h"

namespace {

using namespace jagged::models;
using jagged::JaggedTensor;
using llama::Model;

constexpr char kUsage[] = R"(Usage: jagged-decoder-probe logits DIR OUT CHUNK PROMPTS...
       jagged-decoder-probe train DIR OUT RANK PROMPTS...
logits-int8 and train-int8 quantize the weights first.
Each file of prompts is a batch. Writes tensors to OUT, and prints the number of traces it took.
  logits  runs CHUNK tokens of each prompt at a time, and writes the logits as 0, 1, ...
  train   takes a step of 0.1 for each batch. Writes the first adapters as initial/NAME/A and B,
          and each step's results as 0/loss, 0/NAME/A, ...
)";

template <class Program>
JaggedTensor logits_of(const Model& model, const Program& program,
                       const std::vector<TokenIds>& prompts, int64_t chunk) {
  int64_t longest = 0;
  for (const TokenIds& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  jagged::PagedKVCache cache = model.make_cache(std::ssize(prompts) * (longest + Model::kPageSize));
  std::vector<int64_t> sequences(prompts.size());
  std::ranges::generate(sequences, [&] { return cache.add(); });

  std::vector<JaggedTensor> chunks;
  for (int64_t first = 0; first < longest; first += chunk) {
    llama::Step step;
    for (size_t i = 0; i < prompts.size(); ++i) {
      const int64_t done = cache.length(sequences[i]);
      step.add(sequences[i], prompts[i], done, std::min(chunk, std::ssize(prompts[i]) - done));
    }
    chunks.push_back(step.run(program, cache));
  }
  return cat(chunks, 1);
}

using Batches = std::vector<std::vector<TokenIds>>;
using Results = std::vector<jagged::NamedTensor>;

size_t probe_logits(const Decoder& decoder, const Batches& batches, int64_t chunk,
                    Results& results) {
  const Model& model = impl_of(decoder).model;
  const auto program = jagged::compile(
      [&](const JaggedTensor& ids, const jagged::PagedKV& kv, const jagged::Tensor& whole_lengths) {
        return model.head(model(ids, kv, whole_lengths));
      });
  for (const auto& prompts : batches) {
    results.push_back(
        {std::to_string(results.size()), logits_of(model, program, prompts, chunk).values()});
  }
  return program.traces().size();
}

size_t probe_training(const Decoder& decoder, const Batches& batches, int64_t rank,
                      Results& results) {
  const auto keep = [&](const std::string& prefix, const Adapters& adapters) {
    for (const auto& [name, adapter] : adapters) {
      results.push_back({prefix + name + "/A", adapter.first});
      results.push_back({prefix + name + "/B", adapter.second});
    }
  };
  Trainer trainer(decoder, initial_adapters(decoder, rank), 0.1);
  keep("initial/", trainer.adapters());
  for (size_t i = 0; i < batches.size(); ++i) {
    const Trainer::Outcome outcome = trainer.step(batches[i]);
    results.push_back({std::to_string(i) + "/loss", outcome.loss});
    keep(std::to_string(i) + '/', outcome.gradients);
  }
  return trainer.traces().size();
}

int run(const std::vector<std::string>& words) {
  if (words.size() < 5 || (!words[0].starts_with("logits") && !words[0].starts_with("train")) ||
      std::stoll(words[3]) < 1) {
    std::cerr << kUsage;
    return 2;
  }
  const Decoder decoder = Decoder::load(
      words[1], {.weights = words[0].ends_with("-int8") ? jagged::WeightFormat::int8
                                                        : jagged::WeightFormat::floating});
  const auto limits = DecoderLimits::read(words[1]);
  Batches batches;
  for (size_t i = 4; i < words.size(); ++i)
    batches.push_back(tools::read_prompts(words[i], limits));
  Results results;
  const auto probe = words[0].starts_with("logits") ? probe_logits : probe_training;
  const size_t traces = probe(decoder, batches, std::stoll(words[3]), results);
  jagged::save_safetensors(words[2], results);
  std::cout << traces << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "jagged-decoder-probe: " << error.what() << '\n';
    return 1;
  }
}
