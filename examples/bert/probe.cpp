// jagged-bert-probe: runs one stage of the encoder, so that Python can compare it with others.

#include <fmt/ranges.h>
#include <jagged/jagged.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "bert/encoder.h"
#include "bert/texts.h"
#include "bert/workers.h"
#include "common/lines.h"

namespace bert {
namespace {

constexpr char kUsage[] = R"(Usage:
  jagged-bert-probe tokenize DIR TEXTS
      Prints each line's token ids.
  jagged-bert-probe hidden DIR TEXTS OUT
      Writes all tokens' last hidden states, as `hidden`.
  jagged-bert-probe time DIR IDS OUT THREADS [TOKEN_BUDGET]
      Encodes the tensors `ids` and `lengths` of IDS once for each line of standard input, writes
      `embeddings`, and prints the seconds that encoding took.
)";

void print_ids(const std::string& folder, const std::string& texts) {
  const Tokenizer tokenizer = load_tokenizer(Recipe::read(folder));
  common::for_each_line(texts, [&](std::string_view line) {
    fmt::print("{}\n", fmt::join(tokenizer.encode(line).ids, " "));
  });
}

void write_hidden(const std::string& folder, const std::string& texts, const std::string& output) {
  const Encoder encoder = Encoder::load(folder);
  const jagged::JaggedTensor hidden = encoder.model(tokenize_lines(texts, encoder.tokenizer).ids);
  jagged::save_safetensors(output, {{"hidden", hidden.values()}});
}

void time_on_request(const std::string& folder, const std::string& input, const std::string& output,
                     const WorkerOptions& options) {
  const Encoder encoder = Encoder::load(folder);
  const jagged::Checkpoint batch = jagged::load_safetensors(input);
  Workers workers(options);
  for (std::string request; std::getline(std::cin, request);) {
    const auto start = std::chrono::steady_clock::now();
    const jagged::Tensor embeddings = workers.encode(
        encoder, {batch.tensor("ids"), jagged::Ragged::from_lengths(batch.tensor("lengths"))});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    jagged::save_safetensors(output, {{"embeddings", embeddings}});
    std::cout << time.count() << '\n' << std::flush;
  }
}

int run(const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "tokenize") {
    print_ids(words[1], words[2]);
  } else if (words.size() == 4 && words[0] == "hidden") {
    write_hidden(words[1], words[2], words[3]);
  } else if ((words.size() == 5 || words.size() == 6) && words[0] == "time") {
    WorkerOptions options{.threads = std::stoi(words[4])};
    if (words.size() == 6) options.token_budget = std::stoll(words[5]);
    time_on_request(words[1], words[2], words[3], options);
  } else {
    std::cerr << kUsage;
    return 2;
  }
  return 0;
}

}  // namespace
}  // namespace bert

int main(int argc, char** argv) {
  try {
    return bert::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "jagged-bert-probe: " << error.what() << '\n';
    return 1;
  }
}
