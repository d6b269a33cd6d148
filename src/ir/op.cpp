#include "src/ir/op.h"

#include <algorithm>

#include "jagged/factories.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/core/tensor/watch.h"
#include "src/ir/destination.h"
#include "src/ir/profile.h"

namespace jagged {
namespace {

// Calls `visit` with each tensor that a kernel would be given: values, and lists on a GPU.
template <class Visit>
void for_each_tensor(const Value& value, const Visit& visit) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) visit(*tensor);
  const auto* ragged = std::get_if<Ragged>(&value);
  if (const auto* batch = std::get_if<JaggedTensor>(&value)) {
    visit(batch->values());
    ragged = &batch->ragged();
  }
  if (ragged == nullptr) return;
  const Ragged::Impl& lists = detail::Access::impl(*ragged);
  if (lists.symbolic && ragged->device().is_cuda()) {
    visit(placeholder_tensor(DType::int64, {ragged->batch_size()}, ragged->device(), {}));
  }
  if (lists.gpu_lengths) visit(lists.gpu_lengths->lists.entries);
  if (lists.gpu_offsets) visit(lists.gpu_offsets->entries);
}

Tensor allocate(const Call& call, TensorType type, Context::Impl& context) {
  check_sizes(call.name, type.sizes);
  return allocate_tensor(context, type.dtype, std::move(type.sizes));
}

Value allocate(const Call& call, Type type, Context::Impl& context) {
  if (auto* jagged = std::get_if<JaggedType>(&type)) {
    return JaggedTensor(allocate(call, std::move(jagged->values), context),
                        std::move(jagged->ragged), jagged->ragged_dim);
  }
  return allocate(call, std::get<TensorType>(std::move(type)), context);
}

// Results that share a Ragged go on sharing one.
void detach_from_capture(Types& types, Context::Impl& context) {
  std::optional<std::pair<Ragged, Ragged>> last;
  for (Type& type : types) {
    auto* jagged = std::get_if<JaggedType>(&type);
    if (jagged == nullptr) continue;
    if (!last || &detail::Access::impl(last->first) != &detail::Access::impl(jagged->ragged)) {
      last.emplace(jagged->ragged, detach_from_capture(jagged->ragged, context));
    }
    jagged->ragged = last->second;
  }
}

void will_write(Stream& stream, const Value& result) {
  // A Ragged's lists are the only read-only tensors among results.
  for_each_tensor(result, [&](const Tensor& x) {
    x.is_writable() ? stream.will_write(x) : stream.will_read(x);
  });
}

void note_destination(const Value& destination, Context::Impl& context) {
  const auto* batch = std::get_if<JaggedTensor>(&destination);
  const Tensor& x = batch != nullptr ? batch->values() : std::get<Tensor>(destination);
  note_write(x);
  // The graph's replays will write to it unannounced, for good.
  WriteState* state = write_state(x);
  if (state != nullptr && context.stream && context.stream->capture_cache() != nullptr) {
    ++state->exports;
  }
}

void observe(const Context::Impl& context, const Call& call, const std::function<void()>& body) {
  if (!context.profile || !context.profile->is_running) return in_nvtx_range(call.name, body);
  // A user's kernel might start another profile.
  const std::shared_ptr<Profile> profile = context.profile;
  profile->measure(call, context.stream.get(), [&] { in_nvtx_range(call.name, body); });
}

Values shapes_only(const Op& op, const Call& call, const Value& out) {
  for (const Value& input : call.inputs) check_own_trace(input);
  check_own_trace(out);
  Values results;
  for (const Type& type : op.shape_rule(call)) {
    if (std::holds_alternative<RaggedType>(type) || !destinations(op, call, out).empty() ||
        std::ranges::count(values_type(type).sizes, kSizeFromData) > 0) {
      fail(call.name, "it needs data, but was given a tensor that is only a shape");
    }
    const auto& [dtype, sizes] = values_type(type);
    const Tensor values = shape_only(sizes, dtype, result_device(op, call, out));
    const auto* batch = std::get_if<JaggedType>(&type);
    results.push_back(
        batch != nullptr ? Value(JaggedTensor(values, batch->ragged, batch->ragged_dim)) : values);
  }
  return results;
}

Values run(const Op& op, const Call& call, const Value& out) {
  if (active_tracer != nullptr) return active_tracer->record(op, call, out);
  if (std::ranges::any_of(call.inputs, lacks_data) || lacks_data(out)) {
    return shapes_only(op, call, out);
  }
  Types types = op.shape_rule(call);
  const std::span<const Value> written = destinations(op, call, out);
  Values results(written.begin(), written.end());
  if (!written.empty()) {
    check_destinations(op, call, types, written);
  } else if (op.try_view != nullptr) {
    results = op.try_view(call, types);
    if (!results.empty()) return results;
  }
  Context::Impl& context = current_context(launch_device(call, out));
  const auto launch = [&] {
    for (const Value& destination : written) note_destination(destination, context);
    if (context.stream) detach_from_capture(types, context);
    while (results.size() < types.size()) {
      results.push_back(allocate(call, std::move(types[results.size()]), context));
    }
    if (context.stream) {
      for (const Value& result : results) will_write(*context.stream, result);
    }
    const Uninterruptible whole(!written.empty());
    op.launch(call, results, context);
  };
  run_on(context, call, std::cref(launch));
  return results;
}

}  // namespace

std::optional<Device> common_device(std::string_view operation, std::span<const Value> values) {
  std::optional<Device> device;
  for (const Value& value : values) {
    for_each_tensor(value, [&](const Tensor& x) {
      if (device && *device != x.device()) {
        fail(operation, "{} is on {}, but another input is on {}; move one with to()", x,
             x.device(), *device);
      }
      device = x.device();
    });
  }
  return device;
}

Device launch_device(const Call& call, const Value& out) {
  const std::optional<Device> inputs = common_device(call.name, call.inputs);
  const std::optional<Device> destination = common_device(call.name, {&out, 1});
  if (destination && inputs != destination) {
    fail(call.name, "the destination is on {}, but the inputs are on {}; move them with to()",
         *destination, inputs.value());
  }
  return inputs ? *inputs : call.attribute<Device>("device");
}

Device result_device(const Op& op, const Call& call, const Value& out) {
  if (op.try_view == nullptr) return launch_device(call, out);
  if (std::ranges::count(call.attributes, "device", &Attribute::name) > 0) {
    return call.attribute<Device>("device");
  }
  return common_device(call.name, call.inputs.first(1)).value_or(Device::cpu());
}

const TensorType& values_type(const Type& type) {
  const auto* batch = std::get_if<JaggedType>(&type);
  return batch != nullptr ? batch->values : std::get<TensorType>(type);
}

void run_on(Context::Impl& context, const Call& call, const std::function<void()>& body) {
  if (!context.stream) return observe(context, call, body);
  context.stream->run(call.name, [&] {
    for (const Value& input : call.inputs) {
      for_each_tensor(input, [&](const Tensor& x) {
        if (x.device() == context.device) context.stream->will_read(x);
      });
    }
    observe(context, call, body);
  });
}

Values apply(const Op& op, std::span<const Value> inputs, std::span<const Attribute> attributes,
             const Value& out) {
  const std::string_view name = op.public_name();
  return naming_resource_errors(name, [&] { return run(op, Call{name, inputs, attributes}, out); });
}

Shape Call::shape(size_t first) const {
  Shape sizes;
  sizes.reserve(inputs.size() - first);
  for (size_t input = first; input < inputs.size(); ++input) sizes.push_back(size(input));
  return sizes;
}

const Attribute& Call::find(std::string_view attribute_name) const {
  const auto found = std::ranges::find(attributes, attribute_name, &Attribute::name);
  if (found == attributes.end()) fail(name, "the attribute {} is missing", attribute_name);
  return *found;
}

Values with_shape(Values first, const Shape& shape) {
  first.insert(first.end(), shape.begin(), shape.end());
  return first;
}

JaggedType packed_type(const JaggedTensor& x, DType dtype) {
  return {{dtype, with_size(x.values().sizes(), x.ragged_dim() - 1, packed_capacity(x))},
          x.ragged().packed(),
          x.ragged_dim()};
}

}  // namespace jagged
