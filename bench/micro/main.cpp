#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "bench/micro/benchmarks.h"
#include "bench/micro/lengths_file.h"
#include "tools/common/parse_arguments.h"

namespace jagged::bench {
namespace {

std::vector<int64_t> read_lengths_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(path + ": cannot open the file");
  try {
    return read_lengths(file);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

int run(int argc, char** argv) {
  CLI::App app(
      "Measures attention, the other operations and compiled programs. Google Benchmark's flags "
      "also apply, "
      "such as --benchmark_filter=attention.");
  int threads = 2;
  bool print_workloads = false;
  bool models = false;
  std::string device = "cpu";
  std::string path;
  Workload custom{.name = "custom", .key_lengths = {}, .kv_heads = 0};
  const auto count = CLI::Range(1, 1024);
  app.add_option("--threads", threads, "Threads for attention")
      ->check(count)
      ->capture_default_str();
  app.add_option("--device", device, "Where to run, which also sets the batch sizes")
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->capture_default_str();
  app.add_flag("--print-workloads", print_workloads, "Print the workloads as JSON, and stop");
  CLI::Option* lengths = app.add_option("--lengths", path, "Your own file of sequence lengths")
                             ->check(CLI::ExistingFile);
  app.add_flag("--models", models, "The shapes of ten more models, not the five workloads")
      ->excludes(lengths);
  app.add_option("--heads", custom.heads, "Query heads")
      ->check(count)
      ->needs(lengths)
      ->capture_default_str();
  app.add_option("--kv-heads", custom.kv_heads, "KV heads; by default as many")
      ->check(count)
      ->needs(lengths);
  app.add_option("--head-dim", custom.head_dim, "Head size")
      ->check(CLI::Range(1, 576))
      ->needs(lengths)
      ->capture_default_str();
  app.add_option("--queries", custom.queries, "Queries per sequence; by default all its tokens")
      ->check(CLI::PositiveNumber)
      ->needs(lengths);
  app.add_flag("--causal", custom.causal, "Use a causal mask")->needs(lengths);

  // Google Benchmark would answer --help itself, without our options.
  if (argc != 2 || std::string_view(argv[1]) != "--help") benchmark::Initialize(&argc, argv);
  if (const auto status = tools::parse_arguments(app, argc, argv)) return *status;

  std::vector<Workload> workloads = standard_workloads(device, models ? "models" : "workloads");
  if (!path.empty()) {
    if (custom.kv_heads == 0) custom.kv_heads = custom.heads;
    if (custom.heads % custom.kv_heads != 0)
      throw std::runtime_error("--kv-heads must divide --heads");
    custom.key_lengths = read_lengths_file(path);
    workloads = {custom};
  }
  if (print_workloads) {
    std::cout << to_json(workloads) << '\n';
    return 0;
  }
  if (device == "cuda") {
    register_cuda_benchmarks(workloads);
  } else {
    register_benchmarks(workloads, threads);
    register_paged_benchmarks(workloads, threads);
    register_elementwise_benchmarks(workloads);
    register_reduction_benchmarks(workloads);
    register_sequence_benchmarks(workloads);
    register_trace_benchmarks();
    register_scaling_benchmarks();
#ifdef JAGGED_WITH_MODELS
    register_bert_benchmarks(workloads, threads);
#endif
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}

}  // namespace
}  // namespace jagged::bench

int main(int argc, char** argv) {
  try {
    return jagged::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "jagged-bench: " << error.what() << '\n';
    return 1;
  }
}
