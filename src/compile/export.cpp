#include "jagged/export.h"

#include <algorithm>

#include "jagged/copy.h"
#include "src/compile/function_impl.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/array.h"
#include "src/transforms/listing/listing_builder.h"

namespace jagged {
namespace {

constexpr std::string_view kExportName = "export_function";

// It is also how a saved function states its inputs.
std::string input_type(const Value& x) {
  if (!has_elements(x)) return std::holds_alternative<Ragged>(x) ? "a Ragged" : "an integer";
  const Array array(x);
  const std::string type = fmt::format("{} of {} dimensions", describe(array.dtype()), array.dim());
  return array.batch() != nullptr
             ? fmt::format("{}, ragged in {}", type, array.jagged().ragged_dim())
             : type;
}

bool has_gpu_lengths(const Value& x) {
  const bool has_lengths =
      std::holds_alternative<JaggedTensor>(x) || std::holds_alternative<Ragged>(x);
  return has_lengths && tracing::ragged_of(x).device().is_cuda();
}

Value checked_input(const Exported::Input& declared, const Value& x) {
  if (const std::string type = input_type(x); type != declared.type) {
    fail("Function", "{} is {}, but must be {}", declared.name, type, declared.type);
  }
  if (declared.has_gpu_lengths || !has_gpu_lengths(x)) return x;
  const auto* batch = std::get_if<JaggedTensor>(&x);
  return batch != nullptr ? Value(with_host_lengths(*batch)) : on_host(std::get<Ragged>(x));
}

// Later writes must not reach it.
Value snapshot(const tracing::Variable& x) {
  const auto* tensor = std::get_if<Tensor>(&x.constant);
  if (tensor == nullptr) return on_host(std::get<Ragged>(x.constant));
  if (lacks_data(*tensor))
    fail(kExportName, "the function captures {}, which is only a shape", *tensor);
  return tensor->is_writable() || x.is_volatile ? named_like(clone(*tensor), *tensor) : *tensor;
}

tracing::Listing listing_of(const tracing::Graph& graph) {
  using namespace tracing;
  std::vector<int> argument_slots;
  ListingBuilder builder(
      graph,
      [&](VariableId id) {
        return id < graph.arguments ? argument_slots[id]
                                    : builder.add_constant(snapshot(graph.variables[id]));
      },
      [](ExpressionId /*symbol*/) { return std::nullopt; });
  while (std::ssize(argument_slots) < graph.arguments)
    argument_slots.push_back(builder.add_argument());
  for (const Node& node : graph.nodes) builder.add(node);
  for (const Guard& guard : graph.symbols->guards()) builder.add(guard);
  for (const Input& result : graph.results) builder.add_result(builder.operand(result));
  return std::move(builder).finish();
}

}  // namespace

Function as_function(Exported exported) {
  const auto shared = std::make_shared<const Exported>(std::move(exported));
  FunctionDefinition definition{.outputs = shared->outputs};
  for (const Exported::Input& input : shared->inputs) definition.inputs.push_back(input.name);
  definition.body = [shared](const Values& inputs) {
    Values arguments;
    for (const Value& x : inputs)
      arguments.push_back(checked_input(shared->inputs[arguments.size()], x));
    return tracing::run_listing(shared->listing, arguments);
  };
  Function function(std::move(definition));
  detail::Access::shared(function)->exported = shared;
  return function;
}

Function detail::export_call(
    const Traceable& call,
    const std::function<std::vector<std::string>(const void*)>& output_names) {
  if (is_tracing()) fail(kExportName, "it cannot be called in a trace");
  const auto watch = std::make_shared<Watch>();
  tracing::Recording recording = record(call, tracing::OnObstacle::stop, watch.get());
  remove_dead_code(recording.graph);
  Exported exported{.outputs = output_names(recording.output_tree.get()),
                    .listing = listing_of(recording.graph)};
  for (const std::string& name : call.names()) {
    const Value& example = call.leaves[exported.inputs.size()];
    exported.inputs.push_back({name, input_type(example), has_gpu_lengths(example)});
  }
  for (const tracing::Variable& x : recording.graph.variables) {
    if (!x.device.is_cuda() || x.device == exported.device) continue;
    if (exported.device.is_cuda()) fail(kExportName, "the function uses more than one GPU");
    exported.device = x.device;
  }
  return as_function(std::move(exported));
}

Function export_function(const Function& function, const NamedValues& examples) {
  const FunctionDefinition& definition = detail::Access::shared(function)->definition;
  const Values inputs = inputs_in_order(definition, examples);
  return detail::export_call(BodyCall(definition, inputs),
                             [&](const void* /*output_tree*/) { return definition.outputs; });
}

}  // namespace jagged
