#include "src/compile/trace_cache.h"

#include <algorithm>

#include "src/compile/backward_pass.h"
#include "src/core/runtime/fail.h"

namespace jagged::tracing {
namespace {

using detail::Returned;
using detail::Traceable;

constexpr size_t kMaxReasons = 64;

}  // namespace

TraceCache::TraceCache(const CompileOptions& options) : max_traces_(options.max_traces) {
  if (options.max_traces < 1)
    fail("compile", "max_traces = {} is not positive", options.max_traces);
  if (options.graph) replays_.emplace(*options.graph);
}

Returned TraceCache::run(const Traceable& call) {
  if (std::optional<Returned> returned = run_any(*entries(), call)) return std::move(*returned);
  const auto [entry, is_new] = find_or_add(call);
  if (!is_new) ++hits_;
  if (std::optional<Returned> returned = run_one(entry, call)) return std::move(*returned);
  // Lengths that a CUDA graph rewrites can do this.
  throw TraceError("the arguments changed while they were traced");
}

void TraceCache::forget(std::string reason) {
  const std::lock_guard lock(mutex_);
  why_forgotten_ = std::move(reason);
  ++generation_;
}

ProgramStats TraceCache::stats() const {
  std::unique_lock lock(mutex_);
  ProgramStats stats{hits_, traces_, replays_ ? replays_->captures() : 0};
  const std::deque<Miss> misses = misses_;
  lock.unlock();
  for (const Miss& miss : misses) stats.retrace_reasons.push_back(miss.reason + at(miss.site));
  return stats;
}

std::shared_ptr<const TraceCache::Entries> TraceCache::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

std::optional<Returned> TraceCache::run_any(const Entries& candidates, const Traceable& call) {
  for (const Entry& entry : candidates) {
    if (!entry->signature.admits(call) || entry->generation != generation_ ||
        entry->why_stale() != nullptr)
      continue;
    if (std::optional<Returned> returned = run_one(entry, call)) {
      ++hits_;
      return returned;
    }
  }
  return std::nullopt;
}

std::optional<Returned> TraceCache::run_one(const Entry& entry, const Traceable& call) {
  entry->check_written_arguments(call);
  std::optional<Values> results = replays_ && !entry->backward && Replays::applies_to(call)
                                      ? replays_->run(entry, call)
                                      : entry->executable->run(call.leaves);
  if (!results) return std::nullopt;
  entry->last_used = ++clock_;
  Returned returned{std::move(*results), entry->output_tree};
  if (entry->backward) returned.backward_pass = keep_backward_pass(entry, call, returned.leaves);
  return returned;
}

// Before the next trace is made, so that old and new constants are not held together.
void TraceCache::drop_stale() {
  const std::shared_ptr<const Entries> all = entries();
  Entries fresh;
  for (const Entry& entry : *all) {
    if (entry->generation != generation_) {
      const std::lock_guard lock(mutex_);
      why_dropped_ = why_forgotten_;
    } else if (const char* reason = entry->why_stale()) {
      why_dropped_ = reason;
    } else {
      fresh.push_back(entry);
    }
  }
  std::shared_ptr<const Entries> next = std::make_shared<Entries>(std::move(fresh));
  const std::lock_guard lock(mutex_);
  entries_.swap(next);
}

// One thread traces at a time, so that many which start together make one trace.
std::pair<TraceCache::Entry, bool> TraceCache::find_or_add(const Traceable& call) {
  const std::lock_guard only_tracer(tracing_mutex_);
  const int64_t generation = generation_;
  drop_stale();
  Entries kept = *entries();
  for (const Entry& entry : kept) {
    if (!entry->miss(call)) return {entry, false};
  }
  const auto recency = [](const Entry& entry) { return entry->last_used.load(); };
  const auto nearest = std::ranges::max_element(kept, {}, [&](const Entry& entry) {
    return std::pair(entry->signature.admits(call), recency(entry));
  });
  std::optional<Miss> miss = kept.empty() ? std::nullopt : (*nearest)->miss(call);
  if (!why_dropped_.empty()) miss = Miss{why_dropped_};

  const auto added = std::make_shared<CachedTrace>(call, kept);
  why_dropped_.clear();
  added->generation = generation;
  added->last_used = ++clock_;
  if (std::ssize(kept) == max_traces_) kept.erase(std::ranges::min_element(kept, {}, recency));
  kept.push_back(added);
  // Declared before the lock, so that a dropped trace is destroyed after it.
  std::shared_ptr<const Entries> next = std::make_shared<Entries>(std::move(kept));
  const std::lock_guard lock(mutex_);
  entries_.swap(next);
  ++traces_;
  if (miss) misses_.push_back(*miss);
  if (misses_.size() > kMaxReasons) misses_.pop_front();
  return {added, true};
}

}  // namespace jagged::tracing
