#include "src/compile/cuda_graph/replay_arguments.h"

#include <algorithm>
#include <bit>

#include "jagged/copy.h"
#include "jagged/factories.h"
#include "jagged/views.h"
#include "src/compile/cuda_graph/padding_invariant.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/shape.h"
#include "src/ir/destination.h"
#include "src/ops/operand.h"

namespace jagged::tracing {
namespace {

// A page table grows with its sequences. Its room doubles, so that it seldom needs a new graph.
constexpr int64_t kMinTableEntries = 256;

// Its copy would miss what the graph appends.
void refuse_views_of_pools(const Graph& graph, const std::vector<PagedRole>& roles,
                           const Values& arguments) {
  for (VariableId pool = 0; pool < graph.arguments; ++pool) {
    if (roles[pool] != PagedRole::pool) continue;
    for (VariableId id = 0; id < graph.arguments; ++id) {
      const Variable& x = graph.variables[id];
      if (roles[id] == PagedRole::none && x.has_elements() &&
          may_overlap(arguments[id], arguments[pool])) {
        fail(kReplay, "{} shares memory with the pool {}; pass a clone of it", x.name,
             graph.variables[pool].name);
      }
    }
  }
}

// Into the first rows of `buffer`, with zeros after them.
void fill_rows(const Tensor& buffer, const Tensor& rows) {
  if (rows.sizes() == buffer.sizes()) return copy_(buffer, rows);
  copy_(slice(buffer, 0, 0, rows.size(0)), rows);
  copy_(slice(buffer, 0, rows.size(0)), zeros({}, buffer.dtype(), buffer.device()));
}

}  // namespace

std::vector<PagedRole> find_paged_roles(const Graph& graph) {
  using enum PagedRole;
  const std::vector<VariableId> owners = find_owners(graph);
  std::vector<PagedRole> roles(graph.arguments, none);
  for (const Node& node : graph.nodes) {
    if (!node.op->pool) continue;
    size_t input = *node.op->pool;
    for (const PagedRole role : {pool, pool, table, lengths}) {
      const VariableId owner = owners[node.inputs[input++].variable];
      if (owner < graph.arguments) roles[owner] = role;
    }
  }
  return roles;
}

Footprints ReplayArguments::measure(const Graph& graph, const std::vector<PagedRole>& roles,
                                    const Values& arguments, const GraphCapacity& capacity,
                                    Device device, const Footprints* earlier) {
  refuse_views_of_pools(graph, roles, arguments);
  Footprints footprints(graph.arguments);
  for (VariableId id = 0; id < graph.arguments; ++id) {
    const Value& x = arguments[id];
    const Variable& traced = graph.variables[id];
    Shape& sizes = footprints[id].sizes;
    if (const auto* integer = std::get_if<SymInt>(&x)) {
      footprints[id].value = *integer;
    } else if (const auto* ragged = std::get_if<Ragged>(&x);
               ragged && roles[id] != PagedRole::none) {
      if (!is_known_packed(*ragged)) fail(kReplay, "{} must be built from lengths", traced.name);
      sizes = {batch_counted_by(graph, traced) ? capacity.sequences : ragged->batch_size()};
    } else if (!traced.has_elements() || traced.device != device) {
      fail(kReplay, "{} must be a tensor or a batch on {}", traced.name, device);
    } else if (roles[id] == PagedRole::pool) {
      const Tensor& pool = values_of(x);
      footprints[id] = {pool.sizes(), {pool.strides().begin(), pool.strides().end()}, pool.data()};
    } else if (const auto* batch = std::get_if<JaggedTensor>(&x)) {
      const int64_t tokens = packed_capacity(*batch).value();
      int64_t room = capacity.tokens;
      if (roles[id] == PagedRole::table) {
        room = std::max({kMinTableEntries, static_cast<int64_t>(std::bit_ceil<uint64_t>(tokens)),
                         earlier != nullptr ? (*earlier)[id].sizes[0].value() : 0});
      }
      if (batch->size(0) > capacity.sequences || tokens > room) {
        fail(kReplay, "{} has {} sequences and {} tokens, but the capacity is {} and {}",
             traced.name, batch->size(0), tokens, capacity.sequences, room);
      }
      sizes = batch->values().sizes();
      sizes[batch->ragged_dim() - 1] = room;
    } else {
      sizes = values_of(x).sizes();
      if (batch_counted_by(graph, traced)) sizes[0] = capacity.sequences;
    }
  }
  return footprints;
}

ReplayArguments::ReplayArguments(const Graph& graph, const std::vector<PagedRole>& roles,
                                 const Footprints& footprints, const GraphCapacity& capacity,
                                 Device device)
    : buffers_(graph.arguments) {
  for (VariableId id = 0; id < graph.arguments; ++id) {
    const Variable& x = graph.variables[id];
    Buffer& buffer = buffers_[id];
    if (x.has_elements() && roles[id] != PagedRole::pool) {
      buffer.values = zeros(footprints[id].sizes, x.dtype, device);
    }
    const bool is_ragged = x.kind == Variable::Kind::ragged;
    buffer.lengths_of = batch_with_lengths_of(graph, x).value_or(is_ragged ? id : kNone);
    if (buffer.lengths_of != id) continue;
    // A batch that must have one sequence, as shared keys must, gets no spare ones.
    const int64_t sequences = known_equal(x.batch_size, 1) ? 1 : capacity.sequences;
    buffer.lengths =
        zeros(is_ragged ? footprints[id].sizes : Shape{sequences}, DType::int64, device);
    if (roles[id] == PagedRole::none) buffer.promises.length_bound = capacity.length_bound;
  }
}

void ReplayArguments::load(const Values& arguments) const {
  for (VariableId id = 0; id < std::ssize(arguments); ++id) {
    const Buffer& buffer = buffers_[id];
    if (const auto* x = std::get_if<JaggedTensor>(&arguments[id])) {
      copy_(JaggedTensor(buffer.values.value(), x->ragged().packed(), x->ragged_dim()), *x);
    } else if (buffer.values) {
      fill_rows(*buffer.values, std::get<Tensor>(arguments[id]));
    }
    if (buffer.lengths_of != id) continue;
    fill_rows(buffer.lengths, to(ragged_of(arguments[id]).lengths(), buffer.lengths.device()));
  }
}

Values ReplayArguments::buffered(Values arguments) const {
  std::vector<std::optional<Ragged>> raggeds(buffers_.size());
  for (size_t id = 0; id < buffers_.size(); ++id) {
    const Buffer& buffer = buffers_[id];
    if (buffer.lengths_of == kNone) {
      if (buffer.values) arguments[id] = *buffer.values;
      continue;
    }
    const Buffer& owner = buffers_[buffer.lengths_of];
    std::optional<Ragged>& ragged = raggeds[buffer.lengths_of];
    if (!ragged) ragged = Ragged::from_lengths(owner.lengths, owner.promises);
    if (const auto* x = std::get_if<JaggedTensor>(&arguments[id])) {
      arguments[id] = JaggedTensor(buffer.values.value(), *ragged, x->ragged_dim());
    } else {
      arguments[id] = *ragged;
    }
  }
  return arguments;
}

Values ReplayArguments::buffers() const {
  Values all;
  for (const Buffer& buffer : buffers_) {
    all.insert(all.end(), {buffer.values.value_or(Tensor()), buffer.lengths});
  }
  return all;
}

}  // namespace jagged::tracing
