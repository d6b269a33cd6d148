// Compiling the encoder's BERT, and running it compiled. The weights are random.

#include "bench/micro/benchmarks.h"
#include "bench/micro/support.h"
#include "src/models/encoder/model.h"

namespace jagged::bench {
namespace {

namespace bert = models::bert;

bert::Model random_bert(int64_t layers, int64_t hidden) {
  constexpr int64_t kHeads = 12;
  constexpr int64_t kRows = 4096;
  const Tensor pool = random_batch({kRows}, 1, hidden, DType::float32).values() * 0.03;
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return clone(view(slice(flatten(pool), 0, 0, rows * columns), {rows, columns}));
  };
  const auto linear = [&](int64_t outputs, int64_t inputs, Activation activation = {}) {
    return models::Linear{pack_weight(matrix(outputs, inputs)), zeros({outputs}), activation};
  };
  const auto norm = [&] { return bert::LayerNorm{ones({hidden}), zeros({hidden}), 1e-12}; };
  bert::Model model{.config = {},
                    .embeddings = {.words = {matrix(kRows, hidden)},
                                   .positions = matrix(kRows, hidden),
                                   .types = {},
                                   .padding_id = {},
                                   .norm = norm()},
                    .attention = {},
                    .layers = {}};
  for (int64_t i = 0; i < layers; ++i) {
    model.layers.push_back({.heads = kHeads,
                            .query_key_value = linear(3 * hidden, hidden),
                            .output = linear(hidden, hidden),
                            .attention_norm = norm(),
                            .expand = linear(4 * hidden, hidden, Activation::gelu),
                            .contract = linear(hidden, 4 * hidden),
                            .output_norm = norm()});
  }
  return model;
}

// The batch is empty, so that the first call does little but trace and compile.
void compile_bert_base(benchmark::State& state) {
  const bert::Model model = random_bert(12, 768);
  const JaggedTensor ids(zeros({0}, DType::int32), Ragged());
  const auto encode = [&](const JaggedTensor& x) { return model({x}); };
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(compile(encode)(ids));
}

void run_minilm(benchmark::State& state, const Workload& workload, int threads) {
  const bert::Model model = random_bert(6, 384);
  const JaggedTensor ids = position_ids(Ragged::from_lengths(workload.key_lengths));
  const auto encode = [&](const JaggedTensor& x) { return mean(model({x}), kRaggedDim); };
  const auto program = compile(encode);
  Context context({.threads = threads});
  const ContextScope scope(context);
  program(ids);
  state.counters["peak_of_live"] = static_cast<double>(context.counters().peak_bytes_in_use) /
                                   static_cast<double>(examine(encode, ids).peak_bytes);
  beside(
      state, "of_eager", [&] { program(ids); }, [&] { encode(ids); });
}

}  // namespace

void register_bert_benchmarks(const std::vector<Workload>& workloads, int threads) {
  add("compile/bert_base", compile_bert_base);
  for (const Workload& workload : workloads) {
    if (workload.name != "sentences" && workload.name != "passages") continue;
    add("compile/minilm/" + workload.name, run_minilm, workload, threads)
        ->UseManualTime()
        ->Iterations(15);
  }
}

}  // namespace jagged::bench
