// Runs attention on a batch of mixed lengths, checks it against the float64 reference, and shows
// what the same batch costs when it is padded.

#include <fmt/format.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

namespace {

using jagged::JaggedTensor;

constexpr int64_t kHeads = 4;
constexpr int64_t kHeadSize = 64;
constexpr double kTolerance = 1e-5;

struct Inputs {
  JaggedTensor query;
  JaggedTensor key;
  JaggedTensor value;

  JaggedTensor attend() const { return jagged::scaled_dot_product_attention(query, key, value); }
};

JaggedTensor random_heads(const jagged::Ragged& ragged, std::mt19937& random) {
  const jagged::Tensor values = jagged::empty({ragged.num_tokens(), kHeads, kHeadSize});
  std::normal_distribution<float> normal;
  std::generate_n(values.mutable_data<float>(), values.numel().value(),
                  [&] { return normal(random); });
  return {values, ragged};
}

// Relative to the largest element; NaN if any element is.
double error_against_reference(const Inputs& inputs, int threads) {
  const std::vector<float> tuned = inputs.attend().values().to_vector<float>();
  jagged::Context context({.threads = threads, .kernels = jagged::Kernels::reference});
  const jagged::ContextScope scope(context);
  const std::vector<float> exact = inputs.attend().values().to_vector<float>();
  float error = 0;
  float largest = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isnan(tuned[i] - exact[i])) return NAN;
    error = std::max(error, std::abs(tuned[i] - exact[i]));
    largest = std::max(largest, std::abs(exact[i]));
  }
  return error / largest;
}

// Prints one row of the table, and gives the fastest of a few runs.
double measure(const char* name, const Inputs& inputs, int threads) {
  jagged::Context context({.threads = threads});
  const jagged::ContextScope scope(context);
  double fastest = INFINITY;
  for (int run = 0; run < 3; ++run) {
    const auto start = std::chrono::steady_clock::now();
    inputs.attend();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    fastest = std::min(fastest, time.count());
  }
  const int64_t input_bytes = 3 * inputs.query.numel().value() * element_size(inputs.query.dtype());
  fmt::print("{:8}{:>8}{:>10.2f} ms{:>9.1f} MB\n", name, inputs.query.ragged().num_tokens().value(),
             fastest,
             static_cast<double>(input_bytes + context.counters().peak_bytes_in_use) / 1e6);
  return fastest;
}

bool run_demo() {
  const auto ragged = jagged::Ragged::from_lengths(
      {12, 87, 9, 31, 320, 14, 56, 7, 140, 22, 11, 64, 18, 203, 9, 40});
  std::mt19937 random(0);
  const Inputs inputs{random_heads(ragged, random), random_heads(ragged, random),
                      random_heads(ragged, random)};
  const int threads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, 8);
  fmt::print("Attention over {} sequences of {} to {} tokens: {} heads of {}, {} thread(s)\n\n",
             ragged.batch_size().value(), ragged.min_seqlen().value(), ragged.max_seqlen().value(),
             kHeads, kHeadSize, threads);

  // The same kernel on every slot of the padded batch. A real padded run would also need a mask.
  const auto pad = [](const JaggedTensor& x) { return jagged::from_dense(jagged::to_padded(x)); };
  fmt::print("{:8}{:>8}{:>13}{:>12}\n", "", "tokens", "time", "memory");
  const double jagged_time = measure("jagged", inputs, threads);
  const double padded_time =
      measure("padded", {pad(inputs.query), pad(inputs.key), pad(inputs.value)}, threads);

  const double error = error_against_reference(inputs, threads);
  const bool correct = error <= kTolerance;
  fmt::print(
      "\nPadding takes {:.1f} times as long.\nError against the float64 reference: {:.1e} ({})\n",
      padded_time / jagged_time, error, correct ? "ok" : "TOO LARGE");
  return correct;
}

}  // namespace

int main() {
  try {
    return run_demo() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "jagged-demo: %s\n", error.what());
    return 1;
  }
}
