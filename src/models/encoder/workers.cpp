#include "jagged/models/workers.h"

#include <fmt/format.h>
#include <jagged/jagged.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <string>
#include <system_error>
#include <vector>

namespace jagged::models {
namespace {

// The last batch of each thread is cut smaller, so that the threads finish together.
std::vector<JaggedTensor> cut_into_batches(const JaggedTensor& ids, int64_t budget,
                                           size_t threads) {
  const std::vector<JaggedTensor> whole = split_by_tokens(ids, budget);
  std::vector<JaggedTensor> batches;
  for (size_t i = 0; i < whole.size(); ++i) {
    const bool last = threads > 1 && i + threads >= whole.size();
    std::ranges::copy(split_by_tokens(whole[i], last ? budget / 4 + 1 : budget),
                      std::back_inserter(batches));
  }
  return batches;
}

// An error counts sequences from its batch's first.
template <class Model>
Tensor run_batch(const Model& model, int64_t first, int64_t last) {
  try {
    return to(model(first, last), Device::cpu());
  } catch (const InvalidArgument& error) {
    if (first == 0) throw;
    throw InvalidArgument(fmt::format("counting from text {}: {}", first, error.what()));
  }
}

}  // namespace

Workers::Workers(const WorkerOptions& options)
    : token_budget_(options.token_budget.value_or(default_token_budget(options.device))),
      together_({.threads = options.threads, .device = options.device}),
      apart_(options.device.is_cuda() ? 1 : options.threads) {
  if (token_budget_ < 1) {
    throw InvalidArgument(fmt::format("Workers: token_budget = {} is not positive", token_budget_));
  }
}

Tensor Workers::encode(const Encoder& encoder, const JaggedTensor& ids, const OnBatch& on_batch) {
  Tensor vectors = empty({ids.size(0), encoder.embedding_size()}, DType::float32, Device::cpu());
  const auto embed = [&](int64_t first, int64_t last) {
    return encoder(to(slice(ids, 0, first, last), together_.device()));
  };
  run(embed, ids, vectors, on_batch);
  return vectors;
}

Tensor Workers::score(const Reranker& reranker, const TokenBatch& pairs, const OnBatch& on_batch) {
  Tensor scores = empty({pairs.ids.size(0)}, DType::float32, Device::cpu());
  const auto score = [&](int64_t first, int64_t last) {
    return reranker({slice(pairs.ids, 0, first, last), slice(pairs.types, 0, first, last)});
  };
  run(score, pairs.ids, scores, on_batch);
  return scores;
}

void Workers::run(const Model& model, const JaggedTensor& ids, const Tensor& rows,
                  const OnBatch& on_batch) {
  // Threads that each take whole batches never wait for each other, but need enough to share out.
  const auto threads = static_cast<int64_t>(apart_.size());
  const bool apart = threads > 1 && ids.numel() / (2 * threads) >= token_budget_;
  const std::vector<JaggedTensor> batches =
      cut_into_batches(ids, token_budget_, apart ? threads : 1);

  std::vector<int64_t> firsts = {0};
  for (const JaggedTensor& batch : batches) firsts.push_back(firsts.back() + batch.size(0).value());

  std::atomic<size_t> next = 0;
  std::mutex reporting;
  const auto work = [&](Context& context) {
    const ContextScope scope(context);
    try {
      for (size_t i = next++; i < batches.size(); i = next++) {
        copy_(slice(rows, 0, firsts[i], firsts[i + 1]), run_batch(model, firsts[i], firsts[i + 1]));
        const std::lock_guard lock(reporting);
        if (on_batch) on_batch(batches[i].numel().value());
      }
    } catch (...) {
      next = batches.size();
      throw;
    }
  };
  if (apart) {
    std::vector<std::future<void>> running;
    running.reserve(apart_.size());
    for (Context& context : apart_) {
      try {
        running.push_back(std::async(std::launch::async, work, std::ref(context)));
      } catch (const std::system_error& error) {
        next = batches.size();
        throw Error(std::string("Workers: cannot start a thread: ") + error.what());
      }
    }
    for (std::future<void>& thread : running) thread.get();
  } else {
    work(together_);
  }
}

}  // namespace jagged::models
