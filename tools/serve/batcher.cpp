#include "tools/serve/batcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

namespace server {

int64_t count_tokens(const Texts& texts) {
  int64_t tokens = 0;
  for (const jagged::models::Tokens& text : texts) tokens += std::ssize(text.ids);
  return tokens;
}

// It lives on the stack of the thread that waits for it.
struct Batcher::Request {
  const Model& model;
  const Texts& texts;
  std::vector<Row> rows;
  size_t taken = 0;
  size_t finished = 0;
  std::exception_ptr error = {};
  std::condition_variable is_done = {};
};

struct Batcher::Text {
  const jagged::models::Tokens& tokens() const { return request->texts[index]; }

  Request* request = nullptr;
  size_t index = 0;
  std::exception_ptr error = {};
};

Batcher::Batcher(const BatcherOptions& options)
    : options_(options), shared_context_({.threads = options.threads, .device = options.device}) {
  for (int i = 0; i < options.threads; ++i) {
    jagged::Context& context =
        contexts_.emplace_back(jagged::ContextOptions{.device = options.device});
    threads_.emplace_back([this, &context](const std::stop_token& stop) { work(stop, context); });
  }
}

std::vector<Row> Batcher::run(const Model& model, const Texts& texts,
                              const std::function<bool()>& is_cancelled) {
  if (texts.empty()) return {};
  Request request{model, texts, std::vector<Row>(texts.size())};
  std::unique_lock lock(mutex_);
  if (counts_.requests >= options_.max_requests) {
    throw QueueFull(fmt::format("the queue is full (--queue {}); try again", counts_.requests));
  }
  waiting_.push_back(&request);
  ++counts_.requests;
  counts_.tokens += count_tokens(texts);
  has_work_.notify_all();

  const auto is_done = [&] { return request.finished == texts.size(); };
  while (is_cancelled && request.taken < texts.size() &&
         !request.is_done.wait_for(lock, std::chrono::milliseconds(100), is_done)) {
    lock.unlock();
    const bool gives_up = is_cancelled();
    lock.lock();
    if (gives_up) cancel(request);
  }
  request.is_done.wait(lock, is_done);
  --counts_.requests;
  if (request.error) std::rethrow_exception(request.error);
  return std::move(request.rows);
}

// The texts that are in a batch still refer to the request, so it must wait for those.
void Batcher::cancel(Request& request) {
  if (std::erase(waiting_, &request) == 0) return;
  for (; request.taken < request.texts.size(); ++request.taken, ++request.finished) {
    counts_.tokens -= std::ssize(request.texts[request.taken].ids);
  }
  request.error = std::make_exception_ptr(Cancelled());
}

Batcher::Counts Batcher::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

void Batcher::work(const std::stop_token& stop, jagged::Context& context) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return !waiting_.empty() && !is_sharing_; })) {
    const bool shares = is_sharing_ = should_share_batch();
    // No more than this thread's part, or a light load would all go to one thread.
    const int64_t tokens = shares ? counts_.tokens : counts_.tokens / options_.threads;
    Batch batch = take_batch(std::min(options_.token_budget, tokens));
    ++running_batches_;
    lock.unlock();
    compute_or_retry_singly(batch, shares ? shared_context_ : context);
    lock.lock();
    --running_batches_;
    finish(batch);
    if (std::exchange(is_sharing_, false)) has_work_.notify_all();
  }
}

// Threads that each take whole batches never wait for each other, but need enough to share out.
bool Batcher::should_share_batch() const {
  if (options_.threads == 1 || running_batches_ > 0 || waiting_.size() > 1) return false;
  const Request& lone = *waiting_.front();
  return std::cmp_less(lone.texts.size() - lone.taken, options_.threads) ||
         counts_.tokens < options_.threads * options_.token_budget;
}

// For the model of the request whose turn it is. Those for other models keep their places.
Batcher::Batch Batcher::take_batch(int64_t budget) {
  const Model* model = &waiting_.front()->model;
  const auto model_of = [](const Request* request) { return &request->model; };
  Batch batch;
  for (int64_t tokens = 0;;) {
    const auto next = std::ranges::find(waiting_, model, model_of);
    if (next == waiting_.end()) break;
    Request* request = *next;
    tokens += std::ssize(request->texts[request->taken].ids);
    if (tokens > budget && !batch.empty()) break;
    batch.push_back({request, request->taken++});
    waiting_.erase(next);
    if (request->taken < request->texts.size()) waiting_.push_back(request);
  }
  return batch;
}

void Batcher::compute(const Batch& batch) const {
  const auto start = std::chrono::steady_clock::now();
  jagged::models::Tokens all;
  std::vector<int64_t> lengths;
  for (const Text& text : batch) {
    std::ranges::copy(text.tokens().ids, std::back_inserter(all.ids));
    std::ranges::copy(text.tokens().types, std::back_inserter(all.types));
    lengths.push_back(std::ssize(text.tokens().ids));
  }
  const auto ragged = jagged::Ragged::from_lengths(lengths);
  const auto on_device = [&](const std::vector<int32_t>& values) {
    return to(jagged::JaggedTensor(jagged::Tensor::borrow(values, {values.size()}), ragged),
              options_.device);
  };
  const Model& model = batch[0].request->model;
  const jagged::Tensor rows =
      to(model({on_device(all.ids), on_device(all.types)}), jagged::Device::cpu());
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i].request->rows[batch[i].index] = rows[i].to_vector<float>();
  }
  if (options_.on_batch) {
    options_.on_batch({.texts = std::ssize(batch),
                       .tokens = std::ssize(all.ids),
                       .time = std::chrono::steady_clock::now() - start});
  }
}

// An exception leaves the context usable, so each text of a failed batch gets a try of its own.
void Batcher::compute_or_retry_singly(Batch& batch, jagged::Context& context) const {
  const jagged::ContextScope scope(context);
  try {
    compute(batch);
  } catch (const std::exception&) {
    for (Text& text : batch) {
      try {
        compute({text});
      } catch (const std::exception& error) {
        text.error = std::make_exception_ptr(TextFailed(text.index, error.what()));
      }
    }
  }
}

void Batcher::finish(Batch& batch) {
  ++counts_.batches;
  counts_.texts += std::ssize(batch);
  for (Text& text : batch) {
    Request& request = *text.request;
    counts_.tokens -= std::ssize(text.tokens().ids);
    if (text.error) request.error = std::move(text.error);
    if (++request.finished == request.texts.size()) request.is_done.notify_one();
  }
}

}  // namespace server
