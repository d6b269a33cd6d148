// Paged attention beside contiguous attention, and decoding beside the speed of memory.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

#include "bench/benchmarks.h"
#include "bench/support.h"

namespace jagged::bench {
namespace {

// One word of each cache line, in `streams` runs side by side, which keeps more lines in flight.
void read_lines(std::span<const std::byte> memory, size_t streams) {
  constexpr size_t kLine = 64;
  // Odd, so that the runs do not meet in one set of a cache.
  const size_t pitch = ((memory.size() / kLine / streams - 1) | 1) * kLine;
  uint64_t sum = 0;
  for (size_t at = 0; at < pitch; at += kLine) {
    for (size_t stream = 0; stream < streams; ++stream) {
      uint64_t word = 0;
      std::memcpy(&word, memory.data() + stream * pitch + at, sizeof(word));
      sum += word;
    }
  }
  benchmark::DoNotOptimize(sum);
}

void read_all(const Tensor& x, int threads, size_t streams) {
  const size_t share = x.numel().value() * element_size(x.dtype()) / threads;
  const auto read = [&](int i) {
    read_lines({static_cast<const std::byte*>(x.data()) + i * share, share}, streams);
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(read, i);
  read(0);
}

void paged(benchmark::State& state, const Workload& w, DType dtype, int threads) {
  Context context({.threads = threads});
  const ContextScope scope(context);
  const JaggedTensor query = random_batch(w.query_lengths(), w.heads, w.head_dim, dtype);
  const JaggedTensor key = random_batch(w.key_lengths, w.kv_heads, w.head_dim, dtype);
  const JaggedTensor value = random_batch(w.key_lengths, w.kv_heads, w.head_dim, dtype);
  const PagedKV kv = in_shuffled_pages(key, value);
  beside(
      state, "of_contiguous",
      [&] { scaled_dot_product_attention(query, kv, {.causal = w.causal}); },
      [&] { scaled_dot_product_attention(query, key, value, {.causal = w.causal}); });
}

// Against the fastest of several ways to do nothing but read the keys and values.
void share_of_bandwidth(benchmark::State& state, const Workload& w, DType dtype, int threads) {
  Context context({.threads = threads});
  const ContextScope scope(context);
  const JaggedTensor query = random_batch(w.query_lengths(), w.heads, w.head_dim, dtype);
  const JaggedTensor key = random_batch(w.key_lengths, w.kv_heads, w.head_dim, dtype);
  const JaggedTensor value = random_batch(w.key_lengths, w.kv_heads, w.head_dim, dtype);
  const auto bytes = static_cast<double>(2 * key.numel().value() * element_size(dtype));
  if (bytes < threads * double{1 << 20}) return state.SkipWithError("too few keys to measure");
  const auto read = [&](size_t streams) {
    for (const JaggedTensor* x : {&key, &value}) read_all(x->values(), threads, streams);
  };
  std::pair<double, size_t> best = {INFINITY, 1};
  for (int trial = 0; trial < 5; ++trial) {
    for (const size_t streams : {1, 2, 4, 8, 16}) {
      best = std::min(best, {seconds([&] { read(streams); }), streams});
    }
  }
  beside(
      state, "of_reading",
      [&] { scaled_dot_product_attention(query, key, value, {.causal = w.causal}); },
      [&] { read(best.second); });
  state.counters["GB"] = billions_per_second(bytes);
}

}  // namespace

void register_paged_benchmarks(const std::vector<Workload>& workloads, int threads) {
  for (const Workload& workload : workloads) {
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      const std::string name = attention_name(workload, dtype);
      add("paged_" + name, paged, workload, dtype, threads)->UseManualTime();
      if (workload.queries == 1) {
        add("bandwidth_" + name, share_of_bandwidth, workload, dtype, threads)->UseManualTime();
      }
    }
  }
}

}  // namespace jagged::bench
