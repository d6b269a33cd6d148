// jagged-serve: a BERT model behind OpenAI's embeddings API.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <thread>

#include "bert/workers.h"
#include "server/http.h"

namespace server {
namespace {

// Each request holds a connection, and some must be left for /health and for a 429.
constexpr int kLongestQueue = 768;

struct Arguments {
  std::string model;
  std::string device = "cpu";
  bool truncate = false;
  std::optional<int64_t> token_budget;
  BatcherOptions batcher = {
      .threads = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 1024U))};
  HttpOptions http;
};

void serve(Arguments arguments) {
  // First, since a thread inherits the mask of the one that starts it.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const auto device = arguments.device == "cuda" ? jagged::Device::cuda() : jagged::Device::cpu();
  jagged::Context loading({.threads = arguments.batcher.threads, .device = device});
  const jagged::ContextScope scope(loading);
  bert::Encoder encoder = bert::Encoder::load(arguments.model);
  loading.synchronize();
  const ServedModel model{std::filesystem::canonical(arguments.model).filename(),
                          std::move(encoder), arguments.truncate};

  arguments.batcher.device = device;
  arguments.batcher.token_budget = arguments.token_budget.value_or(bert::token_budget_for(device));
  if (device.is_cuda()) arguments.batcher.threads = 1;
  Batcher batcher(model.encoder.program, arguments.batcher);
  serve_http(model, batcher, arguments.http, signals);
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Serves POST /v1/embeddings, as OpenAI's API does, and GET /health.");
  app.add_option("--model", arguments.model, "A Hugging Face folder with a BERT model")
      ->type_name("DIR")
      ->required();
  app.add_option("--port", arguments.http.port, "0 takes any that is free")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  app.add_option("--host", arguments.http.host, "The address to listen on; there is no login")
      ->capture_default_str();
  app.add_option("--threads", arguments.batcher.threads, "Threads that run batches on the CPU")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--device", arguments.device, "Where the model runs")
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->capture_default_str();
  app.add_option("--token-budget", arguments.token_budget,
                 "Tokens in a batch; by default, what suits the device")
      ->check(CLI::Range(1, 1 << 24));
  app.add_option("--queue", arguments.batcher.max_requests, "Requests at once; more get a 429")
      ->check(CLI::Range(1, kLongestQueue))
      ->capture_default_str();
  app.add_flag("--truncate", arguments.truncate,
               "Cut a text that is too long, and do not refuse it");
  CLI11_PARSE(app, argc, argv);
  serve(arguments);
  return 0;
}

}  // namespace
}  // namespace server

int main(int argc, char** argv) {
  try {
    return server::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "jagged-serve: " << error.what() << '\n';
    return 1;
  }
}
