// Ranks documents for a query by late interaction, on an encoder's hidden states: each of the
// query's tokens scores its cosine with the document's closest token.

#include <jagged/jagged.h>
#include <jagged/models/encoder.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "Usage: late_interaction MODEL_FOLDER QUERY DOCUMENT...\n";
    return 2;
  }
  const std::string query = argv[2];
  const std::vector<std::string> documents(argv + 3, argv + argc);

  // [texts, j, hidden_size], with a unit vector for each token.
  const auto encoder = jagged::models::Encoder::load(argv[1]);
  const auto token_vectors = [&](const std::vector<std::string>& texts) {
    return normalize(encoder.hidden_states(encoder.tokenizer().encode_batch(texts).ids));
  };

  const jagged::Tensor scores = maxsim(token_vectors({query}), token_vectors(documents))[0];

  const std::vector<float> numbers = scores.to_vector<float>();
  for (const int64_t i : topk(scores, scores.size(0)).indices.to_vector<int64_t>()) {
    std::cout << numbers[i] << '\t' << documents[i] << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "late_interaction: " << error.what() << '\n';
  return 1;
}
