#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "jagged/context.h"
#include "jagged/device.h"
#include "jagged/models/encoder.h"
#include "jagged/models/reranker.h"

namespace jagged::models {
#pragma GCC visibility push(default)

// A CPU wants a batch's activations in its caches; a GPU wants enough to fill it.
inline int64_t default_token_budget(Device device) { return device.is_cuda() ? 32768 : 512; }

struct WorkerOptions {
  int threads = 1;
  // Where the model's weights are.
  Device device = {};
  // Tokens in a batch; by default, what suits the device. A longer text is a batch of its own.
  std::optional<int64_t> token_budget = {};
};

// Runs a model on any number of texts, a batch at a time. On the CPU, a text's result has the
// same bits whatever the options.
class Workers {
 public:
  // Told each finished batch's tokens, by one thread at a time.
  using OnBatch = std::function<void(int64_t tokens)>;

  explicit Workers(const WorkerOptions& options);

  // From token ids [B, j] to f32[B, embedding_size], both on the CPU.
  Tensor encode(const Encoder& encoder, const JaggedTensor& ids, const OnBatch& on_batch = {});
  // From tokenized pairs to f32[B], both on the CPU.
  Tensor score(const Reranker& reranker, const TokenBatch& pairs, const OnBatch& on_batch = {});

 private:
  // Gives the rows for the texts from `first` up to `last`.
  using Model = std::function<Tensor(int64_t first, int64_t last)>;

  void run(const Model& model, const JaggedTensor& ids, const Tensor& rows,
           const OnBatch& on_batch);

  int64_t token_budget_;
  Context together_;
  // One for each thread.
  std::deque<Context> apart_;
};

#pragma GCC visibility pop
}  // namespace jagged::models
