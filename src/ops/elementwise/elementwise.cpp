// An operand that is a number is an attribute, and its input is absent. One that is a SymInt is an
// input, since it may change from batch to batch.

#include "kernels/interface/elementwise/elementwise.h"

#include <algorithm>
#include <utility>

#include "jagged/copy.h"
#include "jagged/elementwise.h"
#include "kernels/interface/dtypes/element.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/runtime/context_impl.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ir/elementwise_rules.h"
#include "src/ops/elementwise/broadcast.h"
#include "src/ops/elementwise/elementwise_gradient.h"
#include "src/ops/fill_value.h"
#include "src/ops/operand.h"
#include "src/ops/table.h"
#include "src/ops/vmap/rules.h"

namespace jagged {
namespace {

using detail::Elementwise;
using kernels::ElementwiseArgs;
using Kind = ElementwiseRule::Kind;

constexpr std::array<std::string_view, kernels::kMaxInputs> kNumberNames = {"a", "b", "c"};

bool is_number(const Value& x) {
  return std::holds_alternative<std::monostate>(x) || std::holds_alternative<SymInt>(x);
}

Scalar number(const Call& call, size_t input) {
  return call.has(input) ? call.size(input).value() : number_operand(call.attributes, input);
}

DType number_dtype(const Call& call, size_t input) {
  if (call.has(input)) {
    if (call.size(input).is_nested()) {
      fail(call.name, "{} is no single number; use lengths() for each sequence's",
           call.size(input));
    }
    return DType::int64;
  }
  if (std::holds_alternative<bool>(call.find(kNumberNames[input]).value)) return DType::boolean;
  return std::holds_alternative<double>(number(call, input).value()) ? DType::float32
                                                                     : DType::int64;
}

// PyTorch's rule. Tensors with dimensions decide, then those without, then numbers; a later group
// counts only if its kind is higher, as a float is than an integer.
DType promoted_dtype(const ElementwiseRule& rule, const Call& call) {
  std::array<std::optional<DType>, 3> groups;
  for (size_t i = rule.function == Elementwise::where ? 1 : 0; i < call.inputs.size(); ++i) {
    const Value& x = call.inputs[i];
    std::optional<DType>& group = groups[is_number(x) ? 2 : Operand(x).dim() == 0 ? 1 : 0];
    const DType own = is_number(x) ? number_dtype(call, i) : Operand(x).dtype();
    group = promote_types(group.value_or(own), own);
  }
  const auto kind = [](DType x) { return is_floating_point(x) ? 2 : x != DType::boolean ? 1 : 0; };
  DType dtype = DType::boolean;
  for (const std::optional<DType>& group : groups) {
    if (group && kind(*group) > kind(dtype)) dtype = *group;
  }
  return rule.kind == Kind::gives_float && !is_floating_point(dtype) ? DType::float32 : dtype;
}

bool gives_bool(const ElementwiseRule& rule) {
  return rule.kind == Kind::gives_bool || rule.kind == Kind::compares;
}

void check_operand_dtypes(const ElementwiseRule& rule, const Call& call, DType promoted) {
  const DType needed = is_floating_point(promoted) ? promoted : DType::int32;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (is_number(call.inputs[i])) continue;
    const bool is_condition = rule.function == Elementwise::where && i == 0;
    check_computable(call.name, Operand(call.inputs[i]), is_condition ? DType::boolean : needed);
  }
}

Types elementwise_type(const ElementwiseRule& rule, const Call& call) {
  const DType dtype = promoted_dtype(rule, call);
  check_operand_dtypes(rule, call, dtype);
  if (rule.kind == Kind::not_bool && dtype == DType::boolean) {
    fail(call.name, "it is not defined for bools; convert them with to(), or use ~, & or ^");
  }
  if (rule.kind == Kind::not_float && is_floating_point(dtype)) {
    fail(call.name, "it is for bools and integers, not {}; compare first, with brackets", dtype);
  }
  if (rule.function == Elementwise::where && Operand(call.inputs[0]).dtype() != DType::boolean) {
    fail(call.name, "the condition must be bool, not {}; compare it with 0",
         Operand(call.inputs[0]));
  }
  if (rule.function == Elementwise::pow && !is_floating_point(dtype) && !call.has(1) &&
      std::get<int64_t>(number(call, 1).value()) < 0) {
    fail(call.name, "an integer has no negative powers; write the exponent as a float");
  }
  Types types;
  types.push_back(broadcast_type(call, gives_bool(rule) ? DType::boolean : dtype));
  return types;
}

DType arithmetic_dtype(const ElementwiseRule& rule, const Call& call, DType promoted) {
  if (is_floating_point(promoted)) return DType::float32;
  bool is_wide = promoted == DType::int64;
  // Narrowing an operand must not change what is true of it.
  for (size_t i = 0; gives_bool(rule) && i < call.inputs.size(); ++i) {
    is_wide |= is_number(call.inputs[i])
                   ? !std::in_range<int32_t>(std::get<int64_t>(number(call, i).value()))
                   : Operand(call.inputs[i]).dtype() == DType::int64;
  }
  return is_wide ? DType::int64 : DType::int32;
}

void store_number(const Call& call, size_t input, DType rounded_to, DType arithmetic,
                  std::byte* to) {
  const Scalar x = number(call, input);
  if (arithmetic != DType::float32) {
    std::ranges::copy(FillValue(call.name, "the number", x, arithmetic).bytes, to);
    return;
  }
  alignas(8) std::byte rounded[8];
  std::visit([&](auto value) { kernels::store_element(value, rounded, rounded_to); }, x.value());
  kernels::store_element(kernels::load_element<float>(rounded, rounded_to), to, arithmetic);
}

// Only a tensor of no dimensions can be wider than the arithmetic. Converting it would saturate.
Tensor wrapped_to_int32(const Tensor& x) {
  constexpr int64_t kShift = int64_t{1} << 32;
  return to(floor_divide(x * kShift, kShift), DType::int32);
}

// Where another function does the job, or does it much sooner.
void substitute(ElementwiseArgs& args) {
  if (args.function == Elementwise::bitwise_not && args.result().dtype == DType::boolean) {
    args.function = Elementwise::logical_not;
  }
  if (args.function != Elementwise::pow || args.arithmetic != DType::float32 ||
      !args.is_number[1]) {
    return;
  }
  const auto exponent = kernels::load_element<float>(args.arrays[1].rows.data, DType::float32);
  if (exponent == 2) {
    args.function = Elementwise::mul;
    args.arrays[1] = args.arrays[0];
    args.is_number[1] = false;
  }
}

void launch_elementwise(const ElementwiseRule& rule, const Call& call, const Value& result,
                        Context::Impl& context) {
  const DType promoted = promoted_dtype(rule, call);
  kernels::Fault fault;
  ElementwiseArgs args{.function = rule.function,
                       .arithmetic = arithmetic_dtype(rule, call, promoted),
                       .inputs = static_cast<int>(call.inputs.size()),
                       .fault = &fault};
  args.arrays[ElementwiseArgs::kResult].rows = strided(values_of(result));
  alignas(8) std::byte numbers[kernels::kMaxInputs][8] = {};
  Values narrowed;
  for (int k = 0; k < args.inputs; ++k) {
    args.is_number[k] = is_number(call.inputs[k]);
    if (args.is_number[k]) {
      store_number(call, k, rule.kind == Kind::compares ? promoted : args.arithmetic,
                   args.arithmetic, numbers[k]);
      args.arrays[k].rows = {numbers[k], args.arithmetic};
    } else if (args.arithmetic == DType::int32 && Operand(call.inputs[k]).dtype() == DType::int64) {
      narrowed.emplace_back(wrapped_to_int32(call.tensor(k)));
      args.arrays[k] = broadcast_view(narrowed.back(), args.result());
    } else {
      args.arrays[k] = broadcast_view(call.inputs[k], args.result());
    }
  }
  follow_sequences(call, result, args);
  substitute(args);
  context.launch(args);
  if (fault) throw_fault(call.name, fault);
}

template <size_t kIndex>
constexpr Op make_op() {
  Parameters inputs;
  Parameters numbers;
  for (const std::string_view name :
       std::span(kNumberNames).first(kElementwiseRules[kIndex].operands)) {
    inputs = inputs + Parameters{in::number<Tensor, JaggedTensor>(name).optional()};
    numbers = numbers + Parameters{attr<Scalar, bool>(name).optional()};
  }
  return {
      .name = kElementwiseRules[kIndex].name,
      .inputs = inputs,
      .attributes = numbers,
      .effects = Effects::none,
      .independence = Independence::sequences,
      .access = AccessPattern::element,
      .elementwise = kElementwiseRules[kIndex].function,
      .shape_rule =
          [](const Call& call) { return elementwise_type(kElementwiseRules[kIndex], call); },
      .launch =
          [](const Call& call, const Values& results, Context::Impl& context) {
            launch_elementwise(kElementwiseRules[kIndex], call, results[0], context);
          },
      .gradient =
          [](Backward& backward) {
            elementwise_gradient(kElementwiseRules[kIndex].function, backward);
          },
      .vmap = vmap_elements,
  };
}

constexpr auto kOps = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{make_op<kIndex>()...};
}
(std::make_index_sequence<kElementwiseRules.size()>());

Values apply_function(Elementwise function, std::span<const detail::Argument> arguments) {
  std::array<Value, kernels::kMaxInputs> inputs;
  std::array<Attribute, kernels::kMaxInputs> attributes;
  size_t count = 0;
  size_t numbers = 0;
  for (const detail::Argument& argument : arguments) {
    std::visit(
        [&]<class T>(const T& x) {
          if constexpr (std::is_pointer_v<T>) {
            inputs[count] = *x;
          } else if constexpr (std::same_as<T, SymInt>) {
            inputs[count] = x;
          } else {
            attributes[numbers++] = {kNumberNames[count], x};
          }
        },
        argument);
    ++count;
  }
  const Op& op = kOps[static_cast<size_t>(function)];
  if (std::ranges::all_of(inputs, is_number)) fail(op.name, "one operand must be a tensor");
  return apply(op, std::span(inputs).first(count), std::span(attributes).first(numbers));
}

}  // namespace

std::span<const Op> elementwise_ops() { return kOps; }

Scalar number_operand(std::span<const Attribute> attributes, size_t input) {
  const auto& value = Call{{}, {}, attributes}.find(kNumberNames[input]).value;
  return std::holds_alternative<bool>(value) ? std::get<bool>(value) : std::get<Scalar>(value);
}

Array apply_elementwise(Elementwise function, std::span<const detail::Argument> arguments) {
  return Array(apply_function(function, arguments).front());
}

Tensor detail::dense_elementwise(Elementwise function, std::initializer_list<Argument> arguments) {
  return std::get<Tensor>(std::move(apply_function(function, arguments).front()));
}

JaggedTensor detail::jagged_elementwise(Elementwise function,
                                        std::initializer_list<Argument> arguments) {
  return std::get<JaggedTensor>(std::move(apply_function(function, arguments).front()));
}

}  // namespace jagged
