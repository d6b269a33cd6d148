// jagged-encoder-probe: runs one stage of the encoder, so that Python can compare it with others.

#include <fmt/ranges.h>
#include <jagged/jagged.h>
#include <jagged/models/encoder.h>

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace {

using namespace jagged::models;

constexpr char kUsage[] = R"(Usage:
  jagged-encoder-probe tokenize DIR JSON
      For each text or pair of texts in the list, prints a line of JSON: ids, types and decoded text.
  jagged-encoder-probe hidden DIR TEXTS OUT
      Writes all tokens' last hidden states, as `hidden`.
)";

void print_ids(const std::string& folder, const std::string& file) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  for (const nlohmann::json& input : nlohmann::json::parse(std::ifstream(file))) {
    const Tokens tokens = input.is_string()
                              ? tokenizer.encode(input.get<std::string>())
                              : tokenizer.encode_pairs(input[0].get<std::string>(), {input[1]})[0];
    std::cout << fmt::format("[{}, {}, {}]\n", tokens.ids, tokens.types,
                             nlohmann::json(tokenizer.decode(tokens.ids)).dump());
  }
}

void write_hidden(const std::string& folder, const std::string& texts, const std::string& output) {
  const Encoder encoder = Encoder::load(folder);
  const auto hidden = encoder.hidden_states(encoder.tokenizer().encode_lines(texts).ids);
  jagged::save_safetensors(output, {{"hidden", hidden.values()}});
}

int run(const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "tokenize") {
    print_ids(words[1], words[2]);
  } else if (words.size() == 4 && words[0] == "hidden") {
    write_hidden(words[1], words[2], words[3]);
  } else {
    std::cerr << kUsage;
    return 2;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "jagged-encoder-probe: " << error.what() << '\n';
    return 1;
  }
}
