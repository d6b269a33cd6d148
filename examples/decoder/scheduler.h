#pragma once

#include <jagged/jagged.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "decoder/model.h"
#include "decoder/repetition_penalty.h"
#include "decoder/step.h"

namespace decoder {

struct SchedulerOptions {
  // The most tokens in one step.
  int64_t token_budget = 2048;
  // A prompt is cut at multiples of this, whatever else is in the batch.
  int64_t prefill_chunk = 512;
  int64_t cache_tokens = 0;
  bool stops_at_end_tokens = true;
  // On a GPU, a step of one token for each request is one CUDA graph.
  bool replays_graphs = true;
};

struct Request {
  int64_t id = 0;
  TokenIds prompt;
  int64_t max_new_tokens = 0;

  // The most slots that it takes in the cache: whole pages, for all but its last token.
  int64_t cache_tokens(const Config& config) const;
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

// Greedy generation with continuous batching: a request joins as soon as a step and the cache have
// room for it, and leaves as soon as it is done. The model must outlive it.
class Scheduler {
 public:
  Scheduler(const Model& model, const SchedulerOptions& options);

  // Throws if the request could never run.
  void submit(Request request);
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  // Calls the model once, and gives the requests that this finishes. If it throws, it may be
  // called again.
  std::vector<Completion> step();

  // Over all its programs.
  jagged::ProgramStats stats() const;

 private:
  // Gives each sequence's best token, and that one's logit. With a repetition penalty, it takes a
  // TokenBitmask last.
  using Chooser = jagged::Program<std::pair<jagged::Tensor, jagged::Tensor>(
      const jagged::JaggedTensor&, const jagged::PagedKV&, const jagged::Tensor&,
      const std::optional<jagged::Tensor>&)>;

  struct Running {
    Request request;
    int64_t sequence = 0;
    // The prompt and what has been generated.
    TokenIds tokens;
    // Those in the cache.
    int64_t done = 0;
    bool is_finished = false;
  };

  int64_t next_count(const Running& running) const;
  bool admit(int64_t room);
  // The places in running_ of those that the next step takes.
  std::vector<size_t> plan();
  const Chooser& chooser_for(const Step& step);
  // Each chosen request's best token, and that one's logit.
  std::pair<TokenIds, std::vector<float>> run(const std::vector<size_t>& chosen);
  std::optional<Ending> extend(Running& running, int32_t token);
  Completion finish(Running& running, Ending ending);

  const Model& model_;
  SchedulerOptions options_;
  RepetitionPenalty penalize_;
  jagged::PagedKVCache cache_;
  // A request reserves all that it might need, so none is ever stopped for room.
  int64_t unreserved_tokens_;
  // By the sequences that their graphs hold; 0 has none.
  std::map<int64_t, Chooser> choosers_;
  std::deque<Request> waiting_;
  std::vector<Running> running_;
};

}  // namespace decoder
