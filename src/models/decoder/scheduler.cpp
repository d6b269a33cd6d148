#include "jagged/models/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "src/models/decoder/model.h"
#include "src/models/decoder/repetition_penalty.h"
#include "src/models/decoder/step.h"

namespace jagged::models {
namespace {

// The most that a request takes in the cache: whole pages, for all but its last token.
int64_t most_slots(const Request& request, const llama::Config& config) {
  const int64_t most = std::min(
      std::ssize(request.prompt) + std::min(request.max_new_tokens, config.max_positions) - 1,
      config.max_positions);
  return (most + llama::Model::kPageSize - 1) / llama::Model::kPageSize * llama::Model::kPageSize;
}

SampleOptions sampling_of(const SchedulerOptions& options) {
  return {.temperature = options.temperature, .top_k = options.top_k, .top_p = options.top_p};
}

}  // namespace

int64_t default_cache_tokens(const Decoder& decoder, const std::vector<Request>& requests) {
  const llama::Config& config = impl_of(decoder).model.config;
  int64_t all = 0;
  int64_t largest = 0;
  for (const Request& request : requests) {
    // One that asks for nothing is submit's to refuse.
    if (request.max_new_tokens < 1) continue;
    all += most_slots(request, config);
    largest = std::max(largest, most_slots(request, config));
  }
  const int64_t token_bytes =
      2 * config.layers * config.kv_heads * config.head_size * element_size(decoder.dtype());
  return std::clamp((int64_t{4} << 30) / token_bytes, largest, all);
}

class Scheduler::Impl {
 public:
  Impl(Decoder decoder, const SchedulerOptions& options);

  void submit(Request request);
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  std::vector<Completion> step();
  ProgramStats stats() const;

 private:
  // Gives each sequence's next token, and its largest logit. It takes a TokenBitmask if there is a
  // repetition penalty, and then seeds if it samples.
  using Chooser = Program<std::pair<Tensor, Tensor>(const JaggedTensor&, const PagedKV&,
                                                    const Tensor&, const std::optional<Tensor>&,
                                                    const std::optional<Tensor>&)>;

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
  // The indices in running_ of those that the next step takes.
  std::vector<size_t> plan();
  const Chooser& chooser_for(const llama::Step& step);
  // Each chosen request's next token, and its largest logit.
  std::pair<TokenIds, std::vector<float>> run(const std::vector<size_t>& chosen);
  std::optional<Ending> extend(Running& running, int32_t token);
  Completion finish(Running& running, Ending ending);

  Decoder decoder_;
  const llama::Model& model_;
  SchedulerOptions options_;
  llama::RepetitionPenalty penalize_;
  PagedKVCache cache_;
  // A request reserves all that it might need, so none is ever stopped for room.
  int64_t unreserved_tokens_;
  // By the sequences that their graphs hold; 0 has none.
  std::map<int64_t, Chooser> choosers_;
  std::deque<Request> waiting_;
  std::vector<Running> running_;
};

Scheduler::Impl::Impl(Decoder decoder, const SchedulerOptions& options)
    : decoder_(std::move(decoder)),
      model_(impl_of(decoder_).model),
      options_(options),
      penalize_(model_.config.generation.repetition_penalty),
      cache_(model_.make_cache(options.cache_tokens)),
      unreserved_tokens_(cache_.free_pages() * llama::Model::kPageSize) {
  options_.cache_tokens = unreserved_tokens_;
  // Refuses bad options now, and not in the first step.
  sample(zeros({1, 1}, DType::float32, Device::cpu()), {0}, sampling_of(options));
  if (options.prefill_chunk < 1 || options.token_budget < options.prefill_chunk) {
    throw InvalidArgument(
        fmt::format("the prefill chunk of {} tokens must be from 1 to the token budget of {}",
                    options.prefill_chunk, options.token_budget));
  }
}

void Scheduler::Impl::submit(Request request) {
  const llama::Config& config = model_.config;
  const auto is_token = [&](int32_t id) { return id >= 0 && id < config.vocabulary_size; };
  const auto refuse = [&](const std::string& reason) {
    throw InvalidArgument(fmt::format("request {} {}", request.id, reason));
  };
  if (request.prompt.empty() || std::ssize(request.prompt) > config.max_positions) {
    refuse(fmt::format("has {} ids, but the model takes 1 to {}", request.prompt.size(),
                       config.max_positions));
  }
  if (const auto id = std::ranges::find_if_not(request.prompt, is_token);
      id != request.prompt.end()) {
    refuse(fmt::format("has the id {}, but the model has {} tokens", *id, config.vocabulary_size));
  }
  if (request.max_new_tokens < 1) refuse("asks for nothing; set max_new_tokens");
  if (const int64_t slots = most_slots(request, config); slots > options_.cache_tokens) {
    refuse(fmt::format("may need a cache of {} tokens, but the cache holds {}; raise cache_tokens",
                       slots, options_.cache_tokens));
  }
  waiting_.push_back(std::move(request));
}

int64_t Scheduler::Impl::next_count(const Running& running) const {
  return std::min(std::ssize(running.tokens) - running.done, options_.prefill_chunk);
}

// Starts the oldest waiting request, if the cache can hold it and its first chunk fits in `room`.
bool Scheduler::Impl::admit(int64_t room) {
  if (waiting_.empty()) return false;
  Request& request = waiting_.front();
  const int64_t reserved = most_slots(request, model_.config);
  if (reserved > unreserved_tokens_ ||
      std::min(std::ssize(request.prompt), options_.prefill_chunk) > room) {
    return false;
  }
  TokenIds tokens = request.prompt;
  running_.push_back({std::move(request), cache_.add(), std::move(tokens)});
  waiting_.pop_front();
  unreserved_tokens_ -= reserved;
  return true;
}

// Single tokens come first, so that prompts do not stall them. Chunks follow, oldest first: a
// whole one or none, since a sequence's bits depend on where it is cut.
std::vector<size_t> Scheduler::Impl::plan() {
  std::vector<size_t> chosen;
  int64_t room = options_.token_budget;
  const auto take = [&](size_t index) {
    if (next_count(running_[index]) > room) return false;
    room -= next_count(running_[index]);
    chosen.push_back(index);
    return true;
  };
  for (const bool takes_singles : {true, false}) {
    for (size_t index = 0; index < running_.size(); ++index) {
      if ((next_count(running_[index]) == 1) == takes_singles && !take(index)) return chosen;
    }
  }
  while (admit(room)) take(running_.size() - 1);
  return chosen;
}

// A graph's products cost its full capacity, so there is one for each power of two. Past the last,
// the kernels take far longer than their launches.
const Scheduler::Impl::Chooser& Scheduler::Impl::chooser_for(const llama::Step& step) {
  constexpr int64_t kSmallestGraph = 8;
  constexpr int64_t kLargestGraph = 256;
  CompileOptions options;
  int64_t capacity = 0;
  if (options_.replays_graphs && model_.head.weight.device().is_cuda() &&
      step.tokens() == step.sequences() && step.sequences() <= kLargestGraph) {
    capacity =
        std::max(static_cast<int64_t>(std::bit_ceil<uint64_t>(step.sequences())), kSmallestGraph);
    options.graph = {.tokens = capacity, .sequences = capacity, .length_bound = 1};
  }
  const auto choose = [&model = model_, penalize = penalize_, sampling = sampling_of(options_)](
                          const JaggedTensor& ids, const PagedKV& kv, const Tensor& whole_lengths,
                          const std::optional<Tensor>& bitmask,
                          const std::optional<Tensor>& seeds) {
    Tensor logits = model.head(last_token(model(ids, kv, whole_lengths)));
    if (bitmask) logits = penalize(logits, *bitmask);
    SampleOptions at_position = sampling;
    at_position.starts = whole_lengths;
    return std::pair(seeds ? sample(logits, *seeds, at_position) : argmax(logits, -1),
                     max(logits, -1));
  };
  return choosers_.try_emplace(capacity, choose, options).first->second;
}

ProgramStats Scheduler::Impl::stats() const {
  ProgramStats all;
  for (const auto& [capacity, chooser] : choosers_) {
    const ProgramStats own = chooser.stats();
    all.hits += own.hits;
    all.traces += own.traces;
    all.captures += own.captures;
    std::ranges::copy(own.retrace_reasons, std::back_inserter(all.retrace_reasons));
  }
  return all;
}

std::pair<TokenIds, std::vector<float>> Scheduler::Impl::run(const std::vector<size_t>& chosen) {
  const bool has_penalty = model_.config.generation.repetition_penalty != 1;
  llama::Step step;
  llama::TokenBitmask seen(model_.config.vocabulary_size);
  std::vector<int64_t> seeds;
  for (const size_t index : chosen) {
    const Running& running = running_[index];
    seeds.push_back(running.request.seed);
    // Drops what a failed step added, or what LongRoPE's switch has outdated.
    cache_.truncate(running.sequence, running.done);
    step.add(running.sequence, running.tokens, running.done, next_count(running));
    if (has_penalty) seen.add_row(running.tokens);
  }
  const auto bitmask = has_penalty ? std::optional(seen.tensor()) : std::nullopt;
  const auto [best, logits] =
      step.run(chooser_for(step), cache_, bitmask,
               options_.temperature > 0 ? std::optional(llama::on_device(seeds)) : std::nullopt);
  return {best.to_vector<int32_t>(), logits.to_vector<float>()};
}

std::optional<Ending> Scheduler::Impl::extend(Running& running, int32_t token) {
  const llama::Config& config = model_.config;
  running.tokens.push_back(token);
  const int64_t length = std::ssize(running.tokens);
  if (length - std::ssize(running.request.prompt) == running.request.max_new_tokens ||
      (options_.stops_at_end_tokens &&
       std::ranges::count(config.generation.end_tokens, token) > 0)) {
    return Ending::complete;
  }
  if (length > config.max_positions) return Ending::last_position;
  // All that the cache holds of it came from the short factors.
  if (length - 1 == config.rope.longest_short) running.done = 0;
  return std::nullopt;
}

Completion Scheduler::Impl::finish(Running& running, Ending ending) {
  const Request& request = running.request;
  running.is_finished = true;
  cache_.release(running.sequence);
  unreserved_tokens_ += most_slots(request, model_.config);
  return {request.id,
          {running.tokens.begin() + std::ssize(request.prompt), running.tokens.end()},
          ending};
}

std::vector<Completion> Scheduler::Impl::step() {
  const std::vector<size_t> chosen = plan();
  const auto [tokens, logits] = run(chosen);
  std::vector<Completion> finished;
  for (size_t i = 0; i < chosen.size(); ++i) {
    Running& running = running_[chosen[i]];
    running.done += next_count(running);
    if (running.done < std::ssize(running.tokens)) continue;
    const std::optional<Ending> ending =
        std::isfinite(logits[i]) ? extend(running, tokens[i]) : Ending::not_finite;
    if (ending) finished.push_back(finish(running, *ending));
  }
  std::erase_if(running_, [](const Running& running) { return running.is_finished; });
  return finished;
}

Scheduler::Scheduler(const Decoder& decoder, const SchedulerOptions& options)
    : impl_(std::make_unique<Impl>(decoder, options)) {}
Scheduler::Scheduler(Scheduler&& other) noexcept = default;
Scheduler& Scheduler::operator=(Scheduler&& other) noexcept = default;
Scheduler::~Scheduler() = default;

void Scheduler::submit(Request request) { impl_->submit(std::move(request)); }
bool Scheduler::is_idle() const { return impl_->is_idle(); }
std::vector<Completion> Scheduler::step() { return impl_->step(); }
ProgramStats Scheduler::stats() const { return impl_->stats(); }

}  // namespace jagged::models
