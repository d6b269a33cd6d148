// jagged-decoder-probe: gives every token's logits, so that Python can compare them with others.

#include <jagged/jagged.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "decoder/model.h"
#include "decoder/prompts.h"

namespace decoder {
namespace {

using jagged::JaggedTensor;

constexpr char kUsage[] = R"(Usage: jagged-decoder-probe DIR OUT CHUNK PROMPTS...
Runs each file of prompts as a batch, CHUNK tokens of each prompt at a time. Writes their logits to
OUT as the tensors 0, 1, ..., and prints the number of traces that this took.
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
    Step step;
    for (size_t i = 0; i < prompts.size(); ++i) {
      const int64_t done = cache.length(sequences[i]);
      step.add(sequences[i], prompts[i], done, std::min(chunk, std::ssize(prompts[i]) - done));
    }
    chunks.push_back(step.run(program, cache));
  }
  return cat(chunks, 1);
}

int run(const std::vector<std::string>& words) {
  if (words.size() < 4 || std::stoll(words[2]) < 1) {
    std::cerr << kUsage;
    return 2;
  }
  const Model model = Model::load(words[0]);
  const auto program = jagged::compile(
      [&](const JaggedTensor& ids, const jagged::PagedKV& kv, const jagged::Tensor& whole_lengths) {
        return model.head(model(ids, kv, whole_lengths));
      });
  std::vector<jagged::NamedTensor> results;
  for (size_t i = 3; i < words.size(); ++i) {
    const std::vector<TokenIds> prompts = read_prompts(words[i], model.config);
    results.push_back({std::to_string(results.size()),
                       logits_of(model, program, prompts, std::stoll(words[2])).values()});
  }
  jagged::save_safetensors(words[1], results);
  std::cout << program.stats().traces << '\n';
  return 0;
}

}  // namespace
}  // namespace decoder

int main(int argc, char** argv) {
  try {
    return decoder::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "jagged-decoder-probe: " << error.what() << '\n';
    return 1;
  }
}
