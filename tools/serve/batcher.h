#pragma once

#include <jagged/jagged.h>
#include <jagged/models/tokenizer.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace server {

using Texts = std::vector<jagged::models::Tokens>;
// A model's result for one text.
using Row = std::vector<float>;

int64_t count_tokens(const Texts& texts);

struct BatchReport {
  int64_t texts = 0;
  int64_t tokens = 0;
  std::chrono::duration<double> time = {};
};

struct BatcherOptions {
  // Each runs whole batches, with a Context of its own. They share the batch of a lone request.
  int threads = 1;
  // Where the models' weights are.
  jagged::Device device = {};
  // Tokens in a batch. A longer text is a batch of its own.
  int64_t token_budget = 512;
  // Requests that may be waiting or running at once.
  int64_t max_requests = 128;
  // Several threads call it at once, and it must not throw.
  std::function<void(const BatchReport&)> on_batch = {};
};

class TextFailed : public std::runtime_error {
 public:
  TextFailed(size_t index, const std::string& cause)
      : std::runtime_error("the model failed on text " + std::to_string(index) + ": " + cause) {}
};

class QueueFull : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the request was cancelled") {}
};

// Joins the texts of concurrent requests into jagged batches. Requests take turns, a text at a
// time, so a large one does not hold up a small one.
class Batcher {
 public:
  // To f32[B, size], from tokens that are on its device. Several threads call it at once.
  using Model = std::function<jagged::Tensor(const jagged::models::TokenBatch& texts)>;

  struct Counts {
    // Waiting or running now.
    int64_t requests = 0;
    int64_t tokens = 0;
    // Since the start.
    int64_t batches = 0;
    int64_t texts = 0;
  };

  explicit Batcher(const BatcherOptions& options);

  // Waits for a row for each text. Requests share a batch only if they pass the same `model`
  // object. Throws QueueFull at once, or TextFailed for one of these very texts. It asks
  // `is_cancelled`, which must not throw, ten times a second; after a yes it drops the texts that
  // are in no batch yet, and throws Cancelled.
  std::vector<Row> run(const Model& model, const Texts& texts,
                       const std::function<bool()>& is_cancelled = {});

  Counts counts() const;

 private:
  struct Request;
  struct Text;
  using Batch = std::vector<Text>;

  void cancel(Request& request);
  void work(const std::stop_token& stop, jagged::Context& context);
  bool should_share_batch() const;
  Batch take_batch(int64_t budget);
  void compute(const Batch& batch) const;
  void compute_or_retry_singly(Batch& batch, jagged::Context& context) const;
  void finish(Batch& batch);

  const BatcherOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable_any has_work_;
  // The requests that have texts left to take, in turn.
  std::deque<Request*> waiting_;
  Counts counts_;
  int running_batches_ = 0;
  // Whether a batch has all the threads.
  bool is_sharing_ = false;
  jagged::Context shared_context_;
  std::deque<jagged::Context> contexts_;
  // Last, so that they stop before the rest goes.
  std::vector<std::jthread> threads_;
};

}  // namespace server
