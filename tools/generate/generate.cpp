// jagged-generate: continues each line of text or of token ids.

#include <fmt/ranges.h>
#include <jagged/jagged.h>
#include <jagged/models/scheduler.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>

#include "tools/common/command_line.h"
#include "tools/common/parse_arguments.h"
#include "tools/generate/prompts.h"
#include "tools/generate/text_prompts.h"

namespace tools {
namespace {

using namespace jagged::models;

struct Arguments : ModelFlags {
  std::string model;
  std::string prompts;
  bool is_text = false;
  std::optional<std::string> prompt;
  int64_t max_new_tokens = 0;
  bool ignores_end_tokens = false;
  bool is_eager = false;
  int64_t seed = 0;
  SchedulerOptions scheduler;
};

// The prompts, and how to print their completions.
struct Job {
  std::vector<TokenIds> prompts;
  std::function<std::string(const TokenIds& prompt, const TokenIds& completion)> format;
};

Job read_job(const Arguments& arguments) {
  const auto limits = DecoderLimits::read(arguments.model);
  if (!arguments.is_text && !arguments.prompt) {
    return {read_prompts(arguments.prompts, limits),
            [](const TokenIds& /*prompt*/, const TokenIds& completion) {
              return fmt::to_string(fmt::join(completion, " "));
            }};
  }
  const TextPrompts text(Tokenizer::load(arguments.model), limits);
  if (arguments.prompt) {
    return {{text.encode(*arguments.prompt)}, std::bind_front(&TextPrompts::continuation, text)};
  }
  return {text.read(arguments.prompts), std::bind_front(&TextPrompts::json_continuation, text)};
}

// Prints each completion as soon as those before it are printed. Gives the number of new tokens.
int64_t print_in_order(Scheduler& scheduler, const Job& job) {
  std::map<int64_t, Completion> finished;
  std::vector<int64_t> failed;
  int64_t tokens = 0;
  for (int64_t next = 1; !scheduler.is_idle();) {
    for (Completion& completion : scheduler.step()) finished[completion.id] = std::move(completion);
    for (; finished.contains(next); finished.erase(next++)) {
      const Completion& completion = finished[next];
      tokens += std::ssize(completion.tokens);
      std::cout << job.format(job.prompts[next - 1], completion.tokens) << '\n' << std::flush;
      if (!std::cout) throw std::runtime_error("cannot write to standard output");
      if (completion.ending == Ending::not_finite) failed.push_back(next);
      if (completion.ending == Ending::last_position) {
        fmt::print(stderr, "Stopped prompt {} at the model's last position\n", next);
      }
    }
  }
  if (failed.empty()) return tokens;
  throw std::runtime_error(
      fmt::format("prompt {} stopped at a logit that is not finite: the weights are damaged, or "
                  "--dtype is too narrow for them",
                  fmt::join(failed, ", ")));
}

void generate(const Arguments& arguments) {
  const Job job = read_job(arguments);
  std::vector<Request> requests;
  requests.reserve(job.prompts.size());
  for (const TokenIds& prompt : job.prompts) {
    requests.push_back({.id = std::ssize(requests) + 1,
                        .prompt = prompt,
                        .max_new_tokens = arguments.max_new_tokens,
                        .seed = arguments.seed + std::ssize(requests)});
  }
  const jagged::Device device = arguments.device();
  jagged::Context context({.threads = arguments.threads, .device = device});
  const jagged::ContextScope scope(context);
  const Decoder decoder =
      Decoder::load(arguments.model, {.dtype = arguments.dtype(), .weights = arguments.weights()});
  context.synchronize();

  const auto start = std::chrono::steady_clock::now();
  SchedulerOptions options = arguments.scheduler;
  options.stops_at_end_tokens = !arguments.ignores_end_tokens;
  options.replays_graphs = !arguments.is_eager;
  if (options.cache_tokens == 0) options.cache_tokens = default_cache_tokens(decoder, requests);
  Scheduler scheduler(decoder, options);
  for (Request& request : requests) scheduler.submit(std::move(request));
  const int64_t tokens = print_in_order(scheduler, job);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (arguments.prompt && tokens == 1 && arguments.max_new_tokens > 1) {
    fmt::print(stderr,
               "The model stopped at once; a chat model needs its template in the prompt\n");
  }
  const int64_t graphs = scheduler.stats().captures;
  fmt::print(
      stderr, "Generated {} token{} in {:.3f} s{}\n", tokens, tokens == 1 ? "" : "s", time.count(),
      graphs == 0 ? "" : fmt::format(", with {} CUDA graph{}", graphs, graphs == 1 ? "" : "s"));
}

int run(int argc, char** argv) {
  Arguments arguments;
  const CLI::Range count(1, INT32_MAX);
  CLI::App app("Continues each line of PROMPTS, and prints what is new on a line.");
  add_model_flag(app, arguments.model, "a Llama, Mistral, Qwen or Phi-3 model");
  arguments.add_to(app, "the checkpoint's own");
  app.add_option("--max-new-tokens", arguments.max_new_tokens, "The most for each prompt")
      ->check(count)
      ->required();
  app.add_flag("--ignore-eos", arguments.ignores_end_tokens, "Go on past an end token");
  SchedulerOptions& scheduler = arguments.scheduler;
  const CLI::Option* temperature =
      app.add_option(
             "--temperature", scheduler.temperature,
             "Sample at this temperature; 0 takes the likeliest token, which is the default")
          ->check(CLI::Range(0.0, 1e6));
  const CLI::Option* top_k =
      app.add_option("--top-k", scheduler.top_k, "Sample from this many of the likeliest tokens")
          ->check(count);
  const CLI::Option* top_p =
      app.add_option("--top-p", scheduler.top_p,
                     "Sample from the likeliest tokens whose probabilities add up to this")
          ->check(CLI::Range(0.0, 1.0));
  const CLI::Option* seed =
      app.add_option("--seed", arguments.seed,
                     "Sample with this seed for the first prompt, and the next for each later one")
          ->check(CLI::Range(int64_t{0}, int64_t{1} << 62));
  app.add_option("--token-budget", scheduler.token_budget, "The most tokens in a step")
      ->check(count)
      ->capture_default_str();
  const CLI::Option* chunk = app.add_option("--prefill-chunk", scheduler.prefill_chunk,
                                            "The most tokens of one prompt in a step")
                                 ->check(count)
                                 ->capture_default_str();
  app.add_option("--cache-tokens", scheduler.cache_tokens,
                 "The KV cache's size; by default up to 4 GiB, or what one prompt needs")
      ->check(count);
  app.add_flag("--no-graphs", arguments.is_eager, "On a GPU, launch each kernel by itself");
  app.add_flag("--text", arguments.is_text,
               "PROMPTS has text, and each continuation is printed as a JSON string");
  CLI::Option* file = app.add_option("PROMPTS", arguments.prompts,
                                     "Token ids or text, with one prompt on each line")
                          ->check(CLI::ExistingFile);
  app.add_option("--prompt", arguments.prompt, "One text to continue, in place of PROMPTS")
      ->excludes(file);
  if (const auto status = parse_arguments(app, argc, argv)) return *status;
  if (!*file && !arguments.prompt) throw std::invalid_argument("PROMPTS or --prompt is required");
  if (!*temperature && (*top_k || *top_p || *seed)) scheduler.temperature = 1;
  if (!*chunk) scheduler.prefill_chunk = std::min(scheduler.prefill_chunk, scheduler.token_budget);
  if (scheduler.prefill_chunk > scheduler.token_budget) {
    throw std::invalid_argument(fmt::format(
        "a step must hold a whole chunk: add --prefill-chunk={} or less", scheduler.token_budget));
  }
  generate(arguments);
  return 0;
}

}  // namespace
}  // namespace tools

int main(int argc, char** argv) {
  return tools::reporting_errors("jagged-generate", [&] { return tools::run(argc, argv); });
}
