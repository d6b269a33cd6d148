#include "src/core/op.h"

#include <algorithm>

#include "src/core/context_impl.h"
#include "src/core/destination.h"
#include "src/core/shape.h"
#include "src/core/tensor_impl.h"

namespace jagged {
namespace {

Tensor allocate(const Call& call, TensorType type, Memory& memory) {
  check_sizes(call.name, type.sizes);
  return allocate_tensor(memory, type.dtype, std::move(type.sizes));
}

Value allocate(const Call& call, Type type, Memory& memory) {
  if (auto* jagged = std::get_if<JaggedType>(&type)) {
    return JaggedTensor(allocate(call, std::move(jagged->values), memory),
                        std::move(jagged->ragged), jagged->ragged_dim);
  }
  return allocate(call, std::get<TensorType>(std::move(type)), memory);
}

Values run(const Op& op, const Call& call, const Value& out) {
  Types types = op.shape_rule(call);
  Values results;
  if (!std::holds_alternative<std::monostate>(out)) {
    check_destination(call, types.front(), out);
    results.push_back(out);
  } else if (op.derive != nullptr) {
    results = op.derive(call, types);
    if (!results.empty()) return results;
  }
  Context::Impl& context = current_context();
  while (results.size() < types.size()) {
    results.push_back(allocate(call, std::move(types[results.size()]), *context.memory));
  }
  op.launch(call, results, context);
  return results;
}

}  // namespace

Values apply(const Op& op, std::span<const Value> inputs, std::span<const Attribute> attributes,
             const Value& out) {
  return naming_out_of_memory(op.name, [&] {
    return run(op, Call{op.name, inputs, attributes}, out);
  });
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
  return {{dtype, with_size(x.values().sizes(), x.ragged_dim() - 1, x.ragged().num_tokens())},
          x.ragged().packed(),
          x.ragged_dim()};
}

}  // namespace jagged
