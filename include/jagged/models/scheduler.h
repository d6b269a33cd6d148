#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "jagged/compile.h"
#include "jagged/models/decoder.h"
#include "jagged/models/tokenizer.h"

namespace jagged::models {
#pragma GCC visibility push(default)

struct SchedulerOptions {
  // The most tokens in one step.
  int64_t token_budget = 2048;
  // A prompt is cut at multiples of this, whatever else is in the batch.
  int64_t prefill_chunk = 512;
  // The size of the KV cache.
  int64_t cache_tokens = 0;
  bool stops_at_end_tokens = true;
  // On a GPU, a step of one token for each request is one CUDA graph.
  bool replays_graphs = true;
  // As in jagged::sample. At a temperature of 0, the likeliest token is taken.
  double temperature = 0;
  std::optional<int64_t> top_k = {};
  double top_p = 1;
};

struct Request {
  int64_t id = 0;
  TokenIds prompt;
  int64_t max_new_tokens = 0;
  // Its draws depend on this and on its own tokens alone.
  int64_t seed = 0;
};

enum class Ending : uint8_t {
  complete,
  last_position,
  // The next token's logit was infinite or NaN.
  not_finite,
};

struct Completion {
  int64_t id = 0;
  // With the end token, if it came to one.
  TokenIds tokens;
  Ending ending = Ending::complete;
};

// A cache for all these requests at once if that takes no more than 4 GiB, and always for the
// largest.
int64_t default_cache_tokens(const Decoder& decoder, const std::vector<Request>& requests);

// Generation with continuous batching: a request joins as soon as a step and the cache have
// room for it, and leaves as soon as it is done.
class Scheduler {
 public:
  Scheduler(const Decoder& decoder, const SchedulerOptions& options);
  Scheduler(Scheduler&& other) noexcept;
  Scheduler& operator=(Scheduler&& other) noexcept;
  ~Scheduler();

  // Throws if the request could never run.
  void submit(Request request);
  bool is_idle() const;
  // Calls the model once, and gives the requests that this finishes. If it throws, it may be
  // called again.
  std::vector<Completion> step();

  // Over all its programs.
  ProgramStats stats() const;

 private:
  class [[gnu::visibility("hidden")]] Impl;
  std::unique_ptr<Impl> impl_;
};

#pragma GCC visibility pop
}  // namespace jagged::models
