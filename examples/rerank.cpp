// Ranks documents for a query with a cross-encoder: rerank MODEL_FOLDER QUERY DOCUMENT...

#include <jagged/models/reranker.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("give a model's folder, a query and some documents");
  const std::vector<std::string> documents(argv + 3, argv + argc);
  const auto reranker = jagged::models::Reranker::load(argv[1]);
  for (const auto& ranked : reranker.rank(argv[2], documents)) {
    std::cout << ranked.score << '\t' << documents[ranked.index] << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "rerank: " << error.what() << '\n';
  return 1;
}
