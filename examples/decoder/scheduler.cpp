#include "decoder/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

namespace decoder {

int64_t Request::cache_tokens(const Config& config) const {
  const int64_t most =
      std::min(std::ssize(prompt) + std::min(max_new_tokens, config.max_positions) - 1,
               config.max_positions);
  return (most + Model::kPageSize - 1) / Model::kPageSize * Model::kPageSize;
}

Scheduler::Scheduler(const Model& model, const SchedulerOptions& options)
    : model_(model),
      options_(options),
      penalize_(model.config.generation.repetition_penalty),
      cache_(model.make_cache(options.cache_tokens)),
      unreserved_tokens_(cache_.free_pages() * Model::kPageSize) {
  options_.cache_tokens = unreserved_tokens_;
  if (options.prefill_chunk < 1 || options.token_budget < options.prefill_chunk) {
    throw std::invalid_argument(
        fmt::format("the prefill chunk of {} tokens must be from 1 to the token budget of {}",
                    options.prefill_chunk, options.token_budget));
  }
}

void Scheduler::submit(Request request) {
  const Config& config = model_.config;
  const auto is_token = [&](int32_t id) { return id >= 0 && id < config.vocabulary_size; };
  if (request.prompt.empty() || std::ssize(request.prompt) > config.max_positions ||
      !std::ranges::all_of(request.prompt, is_token) || request.max_new_tokens < 1) {
    throw std::invalid_argument(
        fmt::format("request {} must have 1 to {} ids below {}, and ask for at least one more",
                    request.id, config.max_positions, config.vocabulary_size));
  }
  if (request.cache_tokens(config) > options_.cache_tokens) {
    throw std::invalid_argument(
        fmt::format("request {} may need a cache of {} tokens, but the cache holds {}", request.id,
                    request.cache_tokens(config), options_.cache_tokens));
  }
  waiting_.push_back(std::move(request));
}

int64_t Scheduler::next_count(const Running& running) const {
  return std::min(std::ssize(running.tokens) - running.done, options_.prefill_chunk);
}

// Starts the oldest waiting request, if the cache can hold it and its first chunk fits in `room`.
bool Scheduler::admit(int64_t room) {
  if (waiting_.empty()) return false;
  Request& request = waiting_.front();
  const int64_t reserved = request.cache_tokens(model_.config);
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
std::vector<size_t> Scheduler::plan() {
  std::vector<size_t> chosen;
  int64_t room = options_.token_budget;
  const auto take = [&](size_t place) {
    if (next_count(running_[place]) > room) return false;
    room -= next_count(running_[place]);
    chosen.push_back(place);
    return true;
  };
  for (const bool takes_singles : {true, false}) {
    for (size_t place = 0; place < running_.size(); ++place) {
      if ((next_count(running_[place]) == 1) == takes_singles && !take(place)) return chosen;
    }
  }
  while (admit(room)) take(running_.size() - 1);
  return chosen;
}

// A graph's products cost its full capacity, so there is one for each power of two. Past the last,
// the kernels take far longer than their launches.
const Scheduler::Chooser& Scheduler::chooser_for(const Step& step) {
  constexpr int64_t kSmallestGraph = 8;
  constexpr int64_t kLargestGraph = 256;
  jagged::CompileOptions options;
  int64_t capacity = 0;
  if (options_.replays_graphs && model_.embeddings.device().is_cuda() &&
      step.tokens() == step.sequences() && step.sequences() <= kLargestGraph) {
    capacity =
        std::max(static_cast<int64_t>(std::bit_ceil<uint64_t>(step.sequences())), kSmallestGraph);
    options.graph = {.tokens = capacity, .sequences = capacity, .length_bound = 1};
  }
  const auto choose = [&model = model_, penalize = penalize_](
                          const jagged::JaggedTensor& ids, const jagged::PagedKV& kv,
                          const jagged::Tensor& whole_lengths,
                          const std::optional<jagged::Tensor>& bitmask) {
    jagged::Tensor logits = model.head(last_token(model(ids, kv, whole_lengths)));
    if (bitmask) logits = penalize(logits, *bitmask);
    return std::pair(argmax(logits, -1), max(logits, -1));
  };
  return choosers_.try_emplace(capacity, choose, options).first->second;
}

jagged::ProgramStats Scheduler::stats() const {
  jagged::ProgramStats all;
  for (const auto& [capacity, chooser] : choosers_) {
    const jagged::ProgramStats own = chooser.stats();
    all.hits += own.hits;
    all.traces += own.traces;
    all.captures += own.captures;
    std::ranges::copy(own.retrace_reasons, std::back_inserter(all.retrace_reasons));
  }
  return all;
}

std::pair<TokenIds, std::vector<float>> Scheduler::run(const std::vector<size_t>& chosen) {
  const bool has_penalty = model_.config.generation.repetition_penalty != 1;
  Step step;
  TokenBitmask seen(model_.config.vocabulary_size);
  for (const size_t place : chosen) {
    const Running& running = running_[place];
    // Drops what a failed step added, or what LongRoPE's switch has outdated.
    cache_.truncate(running.sequence, running.done);
    step.add(running.sequence, running.tokens, running.done, next_count(running));
    if (has_penalty) seen.add_row(running.tokens);
  }
  const auto bitmask = has_penalty ? std::optional(seen.tensor()) : std::nullopt;
  const auto [best, logits] = step.run(chooser_for(step), cache_, bitmask);
  return {best.to_vector<int32_t>(), logits.to_vector<float>()};
}

std::optional<Ending> Scheduler::extend(Running& running, int32_t token) {
  const Config& config = model_.config;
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

Completion Scheduler::finish(Running& running, Ending ending) {
  const Request& request = running.request;
  running.is_finished = true;
  cache_.release(running.sequence);
  unreserved_tokens_ += request.cache_tokens(model_.config);
  return {request.id,
          {running.tokens.begin() + std::ssize(request.prompt), running.tokens.end()},
          ending};
}

std::vector<Completion> Scheduler::step() {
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

}  // namespace decoder
