// jagged-serve: encoders and rerankers behind OpenAI's embeddings API and Cohere's rerank API.

#include <jagged/models/workers.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "tools/common/command_line.h"
#include "tools/common/parse_arguments.h"
#include "tools/serve/http.h"
#include "tools/serve/stop_signals.h"

namespace server {
namespace {

// Each request holds a connection, and some must be left for /health and for a 429.
constexpr int kLongestQueue = 768;

struct Arguments : tools::ModelFlags {
  std::vector<std::string> models;
  bool truncate = false;
  std::optional<std::string> api_key;
  std::optional<int64_t> token_budget;
  BatcherOptions batcher;
  HttpOptions http;
};

// An empty one is an error, since a variable that a script failed to fill must not open the server.
std::optional<std::string> read_api_key(std::optional<std::string> key) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs yet.
  if (const char* variable = std::getenv("JAGGED_API_KEY"); variable != nullptr && !key)
    key = variable;
  const auto is_visible = [](char c) { return c > ' ' && c <= '~' && c != '%'; };
  if (key && (key->empty() || !std::ranges::all_of(*key, is_visible))) {
    throw std::invalid_argument(
        "the API key must be printable ASCII without spaces or %, and not empty");
  }
  return key;
}

ServedModels load_models(const Arguments& arguments) {
  jagged::Context loading({.threads = arguments.threads, .device = arguments.device()});
  const jagged::ContextScope scope(loading);
  ServedModels models;
  models.truncate = arguments.truncate;
  for (const std::string& folder : arguments.models) {
    models.load(folder, {.dtype = arguments.encoder_dtype(), .weights = arguments.weights()});
  }
  loading.synchronize();
  return models;
}

int serve(Arguments arguments) {
  const std::optional<std::string> api_key = read_api_key(arguments.api_key);
  handle_stop_signals();
  const ServedModels models = load_models(arguments);

  Metrics metrics;
  const jagged::Device device = arguments.device();
  arguments.batcher.on_batch = [&](const BatchReport& batch) { metrics.count_batch(batch); };
  arguments.batcher.device = device;
  arguments.batcher.token_budget =
      arguments.token_budget.value_or(jagged::models::default_token_budget(device));
  arguments.batcher.threads = device.is_cuda() ? 1 : arguments.threads;
  Batcher batcher(arguments.batcher);
  Service service{.models = models, .batcher = batcher, .metrics = metrics, .api_key = api_key};
  return serve_http(service, arguments.http);
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app(
      "Serves POST /v1/embeddings and /v1/rerank, and GET /v1/models, /metrics and /health.");
  tools::add_model_flag(app, arguments.models,
                        "an embedding model or a reranker; may be repeated, and NAME=DIR names it");
  arguments.add_to(app, "bfloat16");
  app.add_option("--port", arguments.http.port, "0 takes any that is free")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  app.add_option("--host", arguments.http.host, "The address to listen on")->capture_default_str();
  app.add_option("--api-key", arguments.api_key,
                 "What clients must send as a bearer token; JAGGED_API_KEY keeps it out of ps");
  app.add_option("--request-timeout", arguments.http.request_seconds,
                 "Seconds for a request to arrive, and again for its answer to leave")
      ->check(CLI::Range(1, 86400))
      ->capture_default_str();
  app.add_option("--token-budget", arguments.token_budget,
                 "Tokens in a batch; by default, what suits the device")
      ->check(CLI::Range(1, 1 << 24));
  app.add_option("--queue", arguments.batcher.max_requests, "Requests at once; more get a 429")
      ->check(CLI::Range(1, kLongestQueue))
      ->capture_default_str();
  app.add_option("--shutdown-timeout", arguments.http.shutdown_seconds,
                 "Seconds for open requests after SIGTERM or SIGINT")
      ->check(CLI::Range(0, 86400))
      ->capture_default_str();
  app.add_flag("--truncate", arguments.truncate,
               "Cut a text that is too long, and do not refuse it");
  if (const auto status = tools::parse_arguments(app, argc, argv)) return *status;
  return serve(arguments);
}

}  // namespace
}  // namespace server

int main(int argc, char** argv) {
  return tools::reporting_errors("jagged-serve", [&] { return server::run(argc, argv); });
}
