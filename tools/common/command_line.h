#pragma once

#include <jagged/device.h>
#include <jagged/dtype.h>
#include <jagged/linear.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <optional>
#include <string>

// What the programs that run a model share.
namespace tools {

template <class Folders>
void add_model_flag(CLI::App& app, Folders& folders, const std::string& kind) {
  app.add_option("--model", folders, "A Hugging Face folder with " + kind)
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->required();
}

// Not hardware_concurrency, which ignores a container's cpuset.
inline int usable_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

// How to run it.
struct ModelFlags {
  static constexpr int kMaxThreads = 1024;

  std::string device_name = "cpu";
  std::string dtype_name;
  std::string weights_name;
  int threads = usable_cpus();

  void add_to(CLI::App& app, const std::string& dtype_on_gpu) {
    app.add_option("--threads", threads, "Threads on the CPU")
        ->check(CLI::Range(1, kMaxThreads))
        ->capture_default_str();
    app.add_option("--device", device_name, "Where the model runs")
        ->check(CLI::IsMember({"cpu", "cuda"}))
        ->capture_default_str();
    app.add_option("--dtype", dtype_name,
                   "What the model computes in; by default float32 on the CPU, and " +
                       dtype_on_gpu + " on a GPU")
        ->check(CLI::IsMember({"float32", "bfloat16", "float16"}));
    app.add_option("--weights", weights_name, "Quantize the model's matrices as it loads")
        ->check(CLI::IsMember({"int8"}));
  }

  jagged::WeightFormat weights() const {
    return weights_name.empty() ? jagged::WeightFormat::floating : jagged::WeightFormat::int8;
  }

  // None if it is the program's to choose, on a GPU.
  std::optional<jagged::DType> dtype() const {
    if (dtype_name.empty() && device_name == "cuda") return std::nullopt;
    if (dtype_name == "float16") return jagged::DType::float16;
    return dtype_name == "bfloat16" ? jagged::DType::bfloat16 : jagged::DType::float32;
  }

  // Unlike float16, bfloat16 has float32's range, so that no model overflows in it.
  jagged::DType encoder_dtype() const { return dtype().value_or(jagged::DType::bfloat16); }

  jagged::Device device() const {
    return device_name == "cuda" ? jagged::Device::cuda() : jagged::Device::cpu();
  }
};

// Gives run()'s exit status, or prints what it throws.
template <class Run>
int reporting_errors(const char* program, const Run& run) {
  try {
    return run();
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace tools
