#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "jagged/trace.h"

namespace jagged {
#pragma GCC visibility push(default)

// The most that each batch among a call's arguments may hold.
struct GraphCapacity {
  int64_t tokens = 0;
  int64_t sequences = 0;
  // No sequence is longer than this.
  std::optional<int64_t> length_bound = {};
};

struct CompileOptions {
  // Past this many, the one that was used least recently is dropped.
  int max_traces = 16;
  // On a GPU, replays one CUDA graph for all batches within this. The CPU ignores it.
  std::optional<GraphCapacity> graph = {};
};

struct ProgramStats {
  // Calls that found a trace, and calls that made one.
  int64_t hits = 0;
  int64_t traces = 0;
  // CUDA graphs that were captured.
  int64_t captures = 0;
  // Why each trace after the first was needed: the last 64, oldest first.
  std::vector<std::string> retrace_reasons = {};
};

namespace detail {

struct Differentiator;

class TraceCache {
 public:
  explicit TraceCache(const CompileOptions& options);

  Returned run(const Traceable& function) const;
  // For a binding, before a call: it has seen the function's state change, or its tensors have
  // version sources.
  void forget(std::string reason) const;
  void poll_versions() const;
  ProgramStats stats() const;
  std::vector<Trace> traces() const;

 private:
  class [[gnu::visibility("hidden")]] Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace detail

template <class Signature>
class Program;

// A function that is traced on its first call, and again whenever no trace's guards hold. Threads
// may call it at once, each in its own Context. Copies share their traces.
template <class Result, class... Arguments>
class Program<Result(Arguments...)> {
 public:
  explicit Program(std::function<Result(Arguments...)> function, const CompileOptions& options = {})
      : function_(std::move(function)), cache_(options) {}

  std::decay_t<Result> operator()(const std::decay_t<Arguments>&... arguments) const {
    if (is_tracing()) return function_(std::decay_t<Arguments>(arguments)...);
    detail::Returned returned =
        cache_.run(detail::Invocation<Result, Arguments...>(function_, arguments...));
    return detail::put_together<std::decay_t<Result>>(returned);
  }

  ProgramStats stats() const { return cache_.stats(); }
  // Those in the cache, oldest first, as they run: after the passes. A backward trace follows its
  // forward one.
  std::vector<Trace> traces() const { return cache_.traces(); }

 private:
  friend struct detail::Differentiator;

  std::function<Result(Arguments...)> function_;
  detail::TraceCache cache_;
};

template <class Result, class... Arguments>
Program(std::function<Result(Arguments...)>, const CompileOptions&)
    -> Program<Result(Arguments...)>;

// The program is traced again when a tensor that the function captured changes. Other captured
// values are fixed. For a function with `auto` parameters, name the signature instead:
// Program<Tensor(Tensor)>(function).
template <class Function>
auto compile(Function function, const CompileOptions& options = {}) {
  return Program(std::function(std::move(function)), options);
}

#pragma GCC visibility pop
}  // namespace jagged
