// jagged-encoder-timer: jagged's side of the comparisons of encoders and rerankers.

#include <jagged/jagged.h>
#include <jagged/models/workers.h>

#include <chrono>
#include <functional>
#include <iostream>
#include <string>

namespace {

using namespace jagged::models;

constexpr char kUsage[] = R"(Usage: jagged-encoder-timer DIR IDS OUT THREADS float32|int8
Runs the model on the tensors `ids` and `lengths` of IDS, and `types` for a reranker, once for each
line of standard input. It writes `results`, and prints the seconds that they took.
)";

void time_on_request(const std::string& folder, const std::string& input, const std::string& output,
                     const WorkerOptions& options, bool is_int8) {
  using jagged::WeightFormat;
  const EncoderOptions precision{.weights = is_int8 ? WeightFormat::int8 : WeightFormat::floating};
  const jagged::Checkpoint file = jagged::load_safetensors(input);
  const auto batch = [&](const std::string& name) {
    return jagged::JaggedTensor(file.tensor(name),
                                jagged::Ragged::from_lengths(file.tensor("lengths")));
  };
  Workers workers(options);
  std::function<jagged::Tensor()> run;
  if (is_cross_encoder(folder)) {
    run = [&, model = Reranker::load(folder, precision)] {
      return workers.score(model, {batch("ids"), batch("types")});
    };
  } else {
    run = [&, model = Encoder::load(folder, precision)] {
      return workers.encode(model, batch("ids"));
    };
  }
  for (std::string request; std::getline(std::cin, request);) {
    const auto start = std::chrono::steady_clock::now();
    const jagged::Tensor results = run();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    jagged::save_safetensors(output, {{"results", results}});
    std::cout << time.count() << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    const WorkerOptions options{.threads = std::stoi(argv[4])};
    time_on_request(argv[1], argv[2], argv[3], options, argv[5] == std::string("int8"));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "jagged-encoder-timer: " << error.what() << '\n';
    return 1;
  }
}
