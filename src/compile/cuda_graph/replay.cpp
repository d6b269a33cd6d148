#include "src/compile/cuda_graph/replay.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/views.h"
#include "src/compile/cuda_graph/padding_invariant.h"
#include "src/compile/cuda_graph/replay_arguments.h"
#include "src/compile/cuda_graph/replayed_cache_uses.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ops/array.h"
#include "src/ops/operand.h"

namespace jagged::tracing {
namespace {

std::optional<Device> gpu_among(const Values& arguments) {
  for (const Value& x : arguments) {
    if (has_elements(x) && values_of(x).device().is_cuda()) return values_of(x).device();
  }
  return std::nullopt;
}

// The same function and structure.
class WithLeaves final : public detail::Traceable {
 public:
  WithLeaves(const Traceable& call, Values others) : call_(call) {
    leaves = std::move(others);
    structure = call.structure;
  }

  std::vector<std::string> names() const override { return call_.names(); }
  detail::Returned call(Values symbolic) const override { return call_.call(std::move(symbolic)); }
  std::string source() const override { return call_.source(); }
  bool holds(const Tensor& borrowed) const override { return call_.holds(borrowed); }

 private:
  const Traceable& call_;
};

// Its lengths lie on the GPU, so it differs from `trace`. It is recorded once, and serves the
// graphs of all contexts and sizes that pass its guards.
std::shared_ptr<const CachedTrace> trace_at_capacity(
    const std::shared_ptr<const CachedTrace>& trace, const detail::Traceable& full) {
  std::shared_ptr<const CachedTrace> known = trace->at_capacity.load();
  if (known && !known->miss(full)) return known;
  known = std::make_shared<CachedTrace>(full, std::span(&trace, 1));
  check_padding_invariant(known->executable->graph());
  trace->at_capacity = known;
  return known;
}

// Copies of the real sequences' part of the results at full capacity.
Values cut_back(Values results, const Graph& graph, const Values& arguments) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (graph.results[i].size) continue;
    const Variable& traced = graph.variables[graph.results[i].variable];
    const Tensor values = values_of(results[i]);
    if (const auto batch = batch_with_lengths_of(graph, traced)) {
      const auto& like = std::get<JaggedTensor>(arguments[*batch]);
      results[i] =
          JaggedTensor(clone(slice(values, traced.ragged_dim - 1, 0, packed_capacity(like))),
                       like.ragged().packed(), traced.ragged_dim);
    } else if (const auto counted = batch_counted_by(graph, traced)) {
      results[i] = clone(slice(values, 0, 0, ragged_of(arguments[*counted]).batch_size()));
    } else if (const auto* built = std::get_if<JaggedTensor>(&results[i])) {
      results[i] = clone(*built);
    } else {
      results[i] = clone(values);
    }
  }
  return results;
}

}  // namespace

// Only the thread that has its context uses one.
class Replays::Replay {
 public:
  Replay(const std::shared_ptr<const CachedTrace>& trace, const Values& arguments,
         const GraphCapacity& capacity, const Context::Impl& context, const Footprints* earlier)
      : trace_(trace),
        context_(context.memory),
        roles_(find_paged_roles(trace->executable->graph())),
        footprints_(ReplayArguments::measure(trace->executable->graph(), roles_, arguments,
                                             capacity, context.device, earlier)),
        arguments_(trace->executable->graph(), roles_, footprints_, capacity, context.device) {}

  bool is_stale() const { return trace_.expired() || context_.expired(); }
  bool is_for(const std::shared_ptr<const CachedTrace>& trace, const Context::Impl& context) const {
    return trace_.lock() == trace && context_.lock() == context.memory;
  }
  const Footprints& footprints() const { return footprints_; }
  bool fits(const Graph& graph, const Values& arguments, const GraphCapacity& capacity,
            Device device) const {
    return footprints_ ==
           ReplayArguments::measure(graph, roles_, arguments, capacity, device, &footprints_);
  }

  // The first call runs kernel by kernel, which loads what a capture may not.
  Values run_and_capture(const detail::Traceable& call, Context::Impl& context) {
    arguments_.load(call.leaves);
    const WithLeaves full(call, arguments_.buffered(call.leaves));
    captured_ = trace_at_capacity(trace_.lock(), full);
    const Executable& executable = *captured_->executable;
    const Values watched = cache_uses_.watching(full.leaves, call.leaves, roles_);
    Values first = cut_back(executable.run(watched).value(), executable.graph(), call.leaves);
    launch_ = context.stream->capture(
        [&] { results_ = executable.run(arguments_.buffered(call.leaves)).value(); });
    return first;
  }

  Values replay(const Values& arguments, Context::Impl& context) const {
    arguments_.load(arguments);
    const Values buffers = arguments_.buffers();
    try {
      cache_uses_.tell(arguments);
      run_on(context, {kReplay, buffers, {}}, [&] {
        for (size_t id = 0; id < roles_.size(); ++id) {
          if (roles_[id] != PagedRole::pool) continue;
          note_write(values_of(arguments[id]));
          context.stream->will_write(values_of(arguments[id]));
        }
        launch_();
      });
    } catch (...) {
      CacheUses::forget_appends(arguments);
      throw;
    }
    return cut_back(results_, captured_->executable->graph(), arguments);
  }

 private:
  std::weak_ptr<const CachedTrace> trace_;
  std::weak_ptr<const Memory> context_;
  std::vector<PagedRole> roles_;
  Footprints footprints_;
  ReplayArguments arguments_;
  CacheUses cache_uses_;
  std::shared_ptr<const CachedTrace> captured_;
  Values results_;
  std::function<void()> launch_;
};

Replays::Replays(const GraphCapacity& capacity) : capacity_(capacity) {
  if (capacity.tokens < 1 || capacity.sequences < 1 || capacity.length_bound.value_or(1) < 1) {
    fail("compile", "a graph's tokens, sequences and length_bound must be positive");
  }
}

bool Replays::applies_to(const detail::Traceable& call) {
  return gpu_among(call.leaves).has_value();
}

std::optional<Values> Replays::run(const std::shared_ptr<const CachedTrace>& trace,
                                   const detail::Traceable& call) {
  if (trace->executable->check_guards(call.leaves)) return std::nullopt;
  const Device device = gpu_among(call.leaves).value();
  Context::Impl& context = current_context(device);
  const auto is_ours = [&](const auto& known) { return known->is_for(trace, context); };
  std::shared_ptr<Replay> replay;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(replays_, [](const auto& known) { return known->is_stale(); });
    const auto found = std::ranges::find_if(replays_, is_ours);
    if (found != replays_.end()) replay = *found;
  }
  return naming_resource_errors(kReplay, [&] {
    if (replay && replay->fits(trace->executable->graph(), call.leaves, capacity_, device)) {
      return replay->replay(call.leaves, context);
    }
    replay = std::make_shared<Replay>(trace, call.leaves, capacity_, context,
                                      replay ? &replay->footprints() : nullptr);
    std::unique_lock lock(mutex_);
    std::erase_if(replays_, is_ours);
    lock.unlock();
    Values results = replay->run_and_capture(call, context);
    ++captures_;
    lock.lock();
    replays_.push_back(replay);
    return results;
  });
}

}  // namespace jagged::tracing
