#include "src/transforms/trace/captured_tensors.h"

#include <algorithm>
#include <cstring>

#include "jagged/copy.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/tensor_impl.h"

namespace jagged::tracing {
namespace {

Tensor untraced_copy(const Tensor& x) {
  const TracerScope untraced(nullptr);
  refuse_graph_capture(x.device());
  return clone(x);
}

bool has_same_bits(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.sizes() != b.sizes() || a.device() != b.device()) return false;
  const TracerScope untraced(nullptr);
  const Tensor left = contiguous(to(a, Device::cpu()));
  const Tensor right = contiguous(to(b, Device::cpu()));
  return byte_count(left) == 0 || std::memcmp(left.data(), right.data(), byte_count(left)) == 0;
}

}  // namespace

bool CapturedTensors::needs_copy(const Tensor& x) const {
  const WriteState* state = write_state(x);
  if (watch_ == nullptr || state == nullptr) return false;
  if (exposed_.contains(state)) return true;
  if (x.device().is_cuda()) return state->is_open() && !outlives_trace(x);
  // The function itself may refill a buffer between two uses.
  const bool has_other_writers = state->is_borrowed || state->was_exposed;
  return state->is_open() || (has_other_writers && Watch::samples_whole(x));
}

bool CapturedTensors::outlives_trace(const Tensor& x) const {
  return !write_state(x)->was_borrowed_in_trace || function_.holds(x);
}

VariableId CapturedTensors::add_constant(const Tensor& x, const Tensor& constant) {
  const auto& name = detail::Access::impl(x).name;
  return add_variable_({.dtype = x.dtype(),
                        .sizes = x.sizes(),
                        .device = x.device(),
                        .name = name ? *name : "",
                        .constant = constant});
}

VariableId CapturedTensors::capture(const Tensor& x) {
  will_read(x);
  const Tensor::Impl& impl = detail::Access::impl(x);
  if (needs_copy(x)) {
    const auto last = copies_.find(impl.data);
    if (last != copies_.end() &&
        has_same_bits(x, std::get<Tensor>(graph_.variables[last->second].constant))) {
      return last->second;
    }
    copied_.push_back({with_own_handle(x), add_constant(x, untraced_copy(x))});
    return copies_[impl.data] = copied_.back().variable;
  }
  const auto [it, is_new] = variables_.try_emplace(&impl);
  if (!is_new) return it->second;
  // With a handle of its own, so that the watch can tell when the function's is assigned to.
  const VariableId id = it->second = add_constant(x, with_own_handle(x));
  const WriteState* state = impl.write_state;
  // Even if its owner counts writes: those through PyTorch's .data and .numpy() are not counted.
  graph_.variables[id].is_volatile = state != nullptr && (state->is_open() || state->is_borrowed);
  in_place_.push_back({x, id, state != nullptr && state->version ? state->version() : 0});
  return id;
}

const Tensor* CapturedTensors::readable(VariableId id) const {
  const auto* tensor = std::get_if<Tensor>(&graph_.variables[id].constant);
  if (tensor == nullptr || lacks_data(*tensor)) return nullptr;
  if (graph_.variables[id].is_volatile && tensor->device().is_cuda()) return nullptr;
  const auto copy = std::ranges::find(copied_, id, &Copied::variable);
  return copy == copied_.end() || Watch::samples_whole(copy->tensor) ? tensor : nullptr;
}

void CapturedTensors::rely_on(VariableId id) const {
  const Variable& x = graph_.variables[id];
  if (watch_ != nullptr && x.is_volatile) watch_->compare_whole(std::get<Tensor>(x.constant));
}

void CapturedTensors::will_read(const Tensor& x) {
  if (watch_ != nullptr) watch_->add(x);
}

// The uses so far keep what they saw, and later ones are copied.
void CapturedTensors::will_expose(const Tensor& x) {
  const WriteState* state = write_state(x);
  if (watch_ == nullptr || !exposed_.insert(state).second) return;
  for (const InPlace& used : in_place_) {
    if (write_state(used.tensor) != state) continue;
    Variable& variable = graph_.variables[used.variable];
    variable.constant = untraced_copy(used.tensor);
    variable.is_volatile = false;
    copies_[detail::Access::impl(used.tensor).data] = used.variable;
  }
}

std::vector<Tensor> CapturedTensors::overwritten() const {
  std::vector<Tensor> found;
  for (const InPlace& used : in_place_) {
    const WriteState* state = write_state(used.tensor);
    if (state == nullptr || !state->version || exposed_.contains(state)) continue;
    if (state->version() != used.version) found.push_back(used.tensor);
  }
  return found;
}

// A write to a part of such memory would go unnoticed, so each call reads it where it lies. A
// pullback runs later, and needs the copy.
void CapturedTensors::drop_needless_copies() {
  if (function_.differentiation && !function_.differentiation->of_loss) return;
  const TracerScope untraced(nullptr);
  std::erase_if(copied_, [&](const Copied& x) {
    return exposed_.contains(write_state(x.tensor)) || !outlives_trace(x.tensor) ||
           Watch::samples_whole(x.tensor);
  });
  std::set<const void*> refilled;
  for (const auto& [tensor, id] : copied_) {
    if (!has_same_bits(tensor, std::get<Tensor>(graph_.variables[id].constant)))
      refilled.insert(tensor.data());
  }
  for (const auto& [tensor, id] : copied_) {
    if (refilled.contains(tensor.data())) continue;
    graph_.variables[id].constant = tensor;
    graph_.variables[id].is_volatile = true;
  }
}

}  // namespace jagged::tracing
