#include "src/trace/replay.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/views.h"
#include "src/core/context_impl.h"
#include "src/core/ragged_impl.h"
#include "src/core/shape.h"
#include "src/ops/operand.h"
#include "src/trace/spare_room.h"

namespace jagged::tracing {
namespace {

constexpr std::string_view kReplay = "replaying a graph";

std::optional<Device> gpu_among(const Values& arguments) {
  for (const Value& x : arguments) {
    const bool has_elements =
        std::holds_alternative<Tensor>(x) || std::holds_alternative<JaggedTensor>(x);
    if (has_elements && values_of(x).device().is_cuda()) return values_of(x).device();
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

 private:
  const Traceable& call_;
};

// The shape of each argument's buffer, or an integer's value.
std::vector<Shape> buffer_shapes(const Graph& graph, const detail::Traceable& call,
                                 const GraphCapacity& capacity, Device device) {
  std::vector<Shape> shapes;
  for (const Value& x : call.leaves) {
    const Variable& traced = graph.variables[shapes.size()];
    if (const auto* integer = std::get_if<SymInt>(&x)) {
      shapes.push_back({*integer});
      continue;
    }
    if (!traced.has_elements() || traced.device != device) {
      fail(kReplay, "{} must be a tensor or a batch on {}", traced.name, device);
    }
    Shape& sizes = shapes.emplace_back(values_of(x).sizes());
    if (batch_counted_by(graph, traced)) sizes[0] = capacity.sequences;
    const auto* batch = std::get_if<JaggedTensor>(&x);
    if (batch == nullptr) continue;
    if (batch->size(0) > capacity.sequences || packed_capacity(*batch) > capacity.tokens) {
      fail(kReplay, "{} has {} sequences and {} tokens, but the capacity is {} and {}", traced.name,
           batch->size(0), packed_capacity(*batch), capacity.sequences, capacity.tokens);
    }
    sizes[batch->ragged_dim() - 1] = capacity.tokens;
  }
  return shapes;
}

// Into the first rows of `buffer`, with zeros after them.
void fill_rows(const Tensor& buffer, const Tensor& rows) {
  if (rows.sizes() == buffer.sizes()) return copy_(buffer, rows);
  copy_(slice(buffer, 0, 0, rows.size(0)), rows);
  copy_(slice(buffer, 0, rows.size(0)), zeros({}, buffer.dtype(), buffer.device()));
}

}  // namespace

// Only the thread that has its context uses one.
class Replays::Replay {
 public:
  Replay(const std::shared_ptr<const CachedTrace>& trace, const detail::Traceable& call,
         std::vector<Shape> shapes, const GraphCapacity& capacity, Context::Impl& context)
      : trace_(trace),
        context_(context.memory),
        shapes_(std::move(shapes)),
        bound_(capacity.length_bound) {
    const Graph& graph = trace->executable->graph();
    for (VariableId id = 0; id < graph.arguments; ++id) {
      const Variable& x = graph.variables[id];
      Buffer& buffer = buffers_.emplace_back();
      if (x.has_elements()) buffer.values = zeros(shapes_[id], x.dtype, x.device);
      buffer.lengths_of = batch_with_lengths_of(graph, x).value_or(kNone);
      if (buffer.lengths_of == id)
        buffer.lengths = zeros({capacity.sequences}, DType::int64, x.device);
    }
    load(call.leaves);
    const WithLeaves full(call, buffered(call.leaves));
    captured_ = std::make_unique<CachedTrace>(full, PackedConstants());
    const Executable& executable = *captured_->executable;
    check_ignores_spare_room(executable.graph());
    // A first run loads what a capture may not, such as cuBLAS.
    executable.run(full.leaves);
    launch_ =
        context.stream->capture([&] { results_ = executable.run(buffered(call.leaves)).value(); });
  }

  bool is_stale() const { return trace_.expired() || context_.expired(); }
  bool is_for(const std::shared_ptr<const CachedTrace>& trace, const Context::Impl& context) const {
    return trace_.lock() == trace && context_.lock() == context.memory;
  }
  const std::vector<Shape>& shapes() const { return shapes_; }

  Values run(const Values& arguments, Context::Impl& context) const {
    load(arguments);
    Values read;
    for (const Buffer& buffer : buffers_) read.insert(read.end(), {buffer.values, buffer.lengths});
    run_on(context, {kReplay, read, {}}, launch_);
    const Graph& graph = captured_->executable->graph();
    Values results = results_;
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
      } else if (const auto* built = std::get_if<JaggedTensor>(&results_[i])) {
        results[i] = clone(*built);
      } else {
        results[i] = clone(values);
      }
    }
    return results;
  }

 private:
  struct Buffer {
    Tensor values;
    // Of a batch: the first argument with its lengths, which alone has a list of them.
    VariableId lengths_of = kNone;
    Tensor lengths;
  };

  void load(const Values& arguments) const {
    for (VariableId id = 0; id < std::ssize(arguments); ++id) {
      const Buffer& buffer = buffers_[id];
      if (const auto* dense = std::get_if<Tensor>(&arguments[id])) fill_rows(buffer.values, *dense);
      const auto* x = std::get_if<JaggedTensor>(&arguments[id]);
      if (x == nullptr) continue;
      copy_(JaggedTensor(buffer.values, x->ragged().packed(), x->ragged_dim()), *x);
      if (buffer.lengths_of == id) fill_rows(buffer.lengths, to(x->lengths(), x->device()));
    }
  }

  // The arguments at full capacity. In a capture, this records the building of their Raggeds.
  Values buffered(Values arguments) const {
    for (VariableId id = 0; id < std::ssize(arguments); ++id) {
      const Buffer& buffer = buffers_[id];
      if (std::holds_alternative<Tensor>(arguments[id])) arguments[id] = buffer.values;
      if (buffer.lengths_of == kNone) continue;
      const Ragged ragged = buffer.lengths_of == id
                                ? Ragged::from_lengths(buffer.lengths, {.length_bound = bound_})
                                : ragged_of(arguments[buffer.lengths_of]);
      arguments[id] =
          JaggedTensor(buffer.values, ragged, std::get<JaggedTensor>(arguments[id]).ragged_dim());
    }
    return arguments;
  }

  std::weak_ptr<const CachedTrace> trace_;
  std::weak_ptr<const Memory> context_;
  std::vector<Shape> shapes_;
  std::optional<SymInt> bound_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<const CachedTrace> captured_;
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
  if (context.gpu().stream == nullptr) {
    fail(kReplay, "CUDA cannot capture the default stream; give the Context a stream");
  }
  std::vector<Shape> shapes = buffer_shapes(trace->executable->graph(), call, capacity_, device);
  std::shared_ptr<Replay> replay;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(replays_, [&](const std::shared_ptr<Replay>& known) {
      if (!known->is_for(trace, context)) return known->is_stale();
      if (known->shapes() == shapes) replay = known;
      return replay != known;
    });
  }
  return naming_resource_errors(kReplay, [&] {
    if (!replay) {
      replay = std::make_shared<Replay>(trace, call, std::move(shapes), capacity_, context);
      ++captures_;
      const std::lock_guard lock(mutex_);
      replays_.push_back(replay);
    }
    return replay->run(call.leaves, context);
  });
}

}  // namespace jagged::tracing
