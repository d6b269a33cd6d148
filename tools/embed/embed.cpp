// jagged-embed: turns each line of a text file into a row of a safetensors file.

#include <fmt/format.h>
#include <jagged/jagged.h>
#include <jagged/models/encoder.h>
#include <jagged/models/workers.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <span>
#include <system_error>

#include "tools/common/command_line.h"
#include "tools/common/parse_arguments.h"
#include "tools/embed/progress.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace models = jagged::models;

struct Arguments : ModelFlags {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_name;
  bool normalizes = false;
  std::string texts;
  std::string output;
};

// Modules such as Dense have theirs in folders of their own.
bool is_weights_of(const fs::path& model, const fs::path& file) {
  std::error_code missing;
  return std::ranges::any_of(fs::recursive_directory_iterator(
                                 model, fs::directory_options::skip_permission_denied, missing),
                             [&](const fs::path& own) {
                               return own.filename().string().starts_with("model") &&
                                      fs::equivalent(own, file, missing);
                             });
}

// So that a slip costs neither a long run nor one of its inputs.
void check_output(const Arguments& arguments) {
  const fs::path output = fs::absolute(arguments.output);
  const std::string failure = "cannot write " + arguments.output;
  if (fs::exists(output)) {
    if (!fs::is_regular_file(output)) throw std::runtime_error(failure + ": it is not a file");
    std::error_code missing;
    if (fs::equivalent(output, arguments.texts, missing)) {
      throw std::runtime_error(failure + ": it is the input");
    }
    // With the two paths swapped, say, this would be the texts.
    if (output.extension() != ".safetensors") {
      throw std::runtime_error(failure + ": it exists, and does not end in .safetensors");
    }
    if (is_weights_of(arguments.model, output))
      throw std::runtime_error(failure + ": it is part of the model");
  }
  // The file is written beside its place and then renamed, so it is the folder that must allow it.
  std::string trial = output.string() + ".XXXXXX";
  const int descriptor = mkstemp(trial.data());
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), failure);
  close(descriptor);
  fs::remove(trial);
}

jagged::Tensor encode_with_progress(const models::Encoder& encoder, const jagged::JaggedTensor& ids,
                                    const models::WorkerOptions& options) {
  Progress progress(std::cerr, isatty(STDERR_FILENO) != 0, ids.numel().value());
  return models::Workers(options).encode(encoder, ids,
                                         [&](int64_t tokens) { progress.add(tokens); });
}

// A tokenizer that adds no special tokens leaves nothing of a blank line.
void check_not_empty(const jagged::JaggedTensor& ids) {
  const std::vector<int64_t> lengths = ids.lengths().to_vector<int64_t>();
  const auto found = std::ranges::find(lengths, 0);
  if (found == lengths.end()) return;
  throw std::runtime_error(fmt::format("line {} has no tokens, so this model gives it no vector",
                                       found - lengths.begin() + 1));
}

void check_finite(const jagged::Tensor& embeddings) {
  const std::span numbers(embeddings.data<float>(), embeddings.numel().value());
  const auto found = std::ranges::find_if_not(numbers, [](float x) { return std::isfinite(x); });
  if (found == numbers.end()) return;
  throw std::runtime_error(
      fmt::format("the model gave NaN or infinity for line {}: the weights are damaged, or "
                  "--dtype is too narrow for them",
                  (found - numbers.begin()) / embeddings.size(1).value() + 1));
}

std::string count_lines(int64_t count) {
  return fmt::format("{} line{}", count, count == 1 ? "" : "s");
}

void embed(const Arguments& arguments) {
  check_output(arguments);
  const jagged::Device device = arguments.device();
  jagged::Context context({.threads = arguments.threads, .device = device});
  const jagged::ContextScope scope(context);
  auto encoder = models::Encoder::load(
      arguments.model, {.dtype = arguments.encoder_dtype(), .weights = arguments.weights()});
  if (arguments.prompt) encoder = encoder.with_prompt(*arguments.prompt);
  if (arguments.prompt_name) encoder = encoder.with_prompt_named(*arguments.prompt_name);
  context.synchronize();

  const auto start = std::chrono::steady_clock::now();
  const models::TokenBatch texts = encoder.tokenizer().encode_lines(arguments.texts);
  check_not_empty(texts.ids);
  jagged::Tensor embeddings =
      encode_with_progress(encoder, texts.ids, {.threads = arguments.threads, .device = device});
  if (arguments.normalizes && !encoder.normalizes()) embeddings = normalize(embeddings);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  check_finite(embeddings);
  jagged::save_safetensors(arguments.output, {{"embeddings", embeddings}});

  if (texts.truncated > 0) {
    fmt::print("Cut {} at the model's limit of {} tokens\n", count_lines(texts.truncated),
               encoder.tokenizer().max_tokens());
  }
  const int64_t tokens = texts.ids.numel().value();
  fmt::print("Embedded {} ({} tokens) in {:.2f} s: {:.0f} tokens/s\n",
             count_lines(texts.ids.size(0).value()), tokens, time.count(),
             static_cast<double>(tokens) / time.count());
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Embeds each line of TEXTS as a row of the tensor `embeddings` in OUT.");
  add_model_flag(app, arguments.model, "an embedding model");
  arguments.add_to(app, "bfloat16");
  CLI::Option* prompt =
      app.add_option("--prompt", arguments.prompt, "What to put in front of each text");
  app.add_option("--prompt-name", arguments.prompt_name,
                 "One of the folder's prompts, such as query")
      ->excludes(prompt);
  app.add_flag("--normalize", arguments.normalizes,
               "Give each vector a length of 1, if the model does not");
  app.add_option("TEXTS", arguments.texts, "UTF-8, with one text on each line")
      ->check(CLI::ExistingFile)
      ->required();
  app.add_option("OUT", arguments.output, "The safetensors file to write")->required();
  if (const auto status = parse_arguments(app, argc, argv)) return *status;
  embed(arguments);
  return 0;
}

}  // namespace
}  // namespace tools

int main(int argc, char** argv) {
  return tools::reporting_errors("jagged-embed", [&] { return tools::run(argc, argv); });
}
