#include "src/io/onnx/imported_model.h"

#include <algorithm>

#include "jagged/copy.h"
#include "jagged/detail/mapping.h"
#include "jagged/factories.h"
#include "jagged/views.h"
#include "src/compile/function_impl.h"
#include "src/core/tensor/shape.h"
#include "src/io/onnx/interpreter.h"
#include "src/io/onnx/problems.h"
#include "src/io/onnx/weights.h"
#include "src/ops/array.h"

namespace jagged::onnx {
namespace {

constexpr std::string_view kModelName = "Function";
constexpr int64_t kExampleSize = 8;

// The file's dimensions as a caller gives them: a mapped input's batch comes first, and is open.
std::vector<std::optional<int64_t>> expected_sizes(const Port& port) {
  std::vector<std::optional<int64_t>> sizes;
  for (const ValueInfoProto::Dimension& x : port.declared.shape.value()) sizes.push_back(x.size);
  if (port.batch) sizes.erase(sizes.begin() + *port.batch);
  if (port.is_mapped()) sizes.insert(sizes.begin(), std::nullopt);
  return sizes;
}

Array narrowed(const Array& x, DType dtype, const Port& port) {
  const Array wide = to(x, DType::int64);
  const Array is_lost = 1 - to(eq(to(to(x, dtype), DType::int64), wide), DType::int32);
  const std::string demand =
      fmt::format("{}, whose values must fit {}", port.declared.name, describe(dtype));
  return to(wide + zeros_unless(is_lost, demand), dtype);
}

}  // namespace

ImportedModel::ImportedModel(const io::FileAccess& access, const OnnxOptions& options)
    : target_{options.device, options.dtype, options.weights} {
  if (options.dtype && !is_floating_point(*options.dtype)) {
    fail(access.operation, "dtype must be a float's, not {}; the option weights quantizes",
         *options.dtype);
  }
  ModelFile file(access);
  model_ = flatten_model(access, parse_model(access, file.bytes()), options.outputs);
  refuse_unsupported(access, model_);
  signature_ = signature_of(access, model_, options);
  try {
    constants_ = load_weights(file, model_, target_);
  } catch (const InvalidArgument& error) {
    access.throw_error(error.what());
  }
}

FunctionDefinition ImportedModel::definition() const {
  FunctionDefinition definition;
  for (const Port& input : signature_.inputs) {
    definition.inputs.push_back(input.declared.name);
    if (input.ones_like) definition.optional_inputs.push_back(input.declared.name);
  }
  for (const Port& output : signature_.outputs) definition.outputs.push_back(output.declared.name);
  definition.body = [self = shared_from_this()](const Values& inputs) { return self->run(inputs); };
  return definition;
}

Value ImportedModel::checked_input(const Port& port, const Value& given) const {
  if (given.index() == 0) return given;
  const auto refuse = [&](std::string_view advice) {
    const std::string kind = port.sequence ? "a JaggedTensor" : "a Tensor";
    fail(kModelName, "{} must be {} {}, not {}{}", port.declared.name, kind, port.type_text(),
         has_elements(given) ? describe(Array(given)) : "a Ragged or a number", advice);
  };
  if (!has_elements(given)) refuse("");
  const Array x(given);
  if (port.sequence && x.batch() == nullptr)
    refuse("; from_padded and from_padded_mask remove padding");
  const std::vector<std::optional<int64_t>> sizes = expected_sizes(port);
  const DType declared = dtype_of_element(port.declared.type).value();
  const Checks checks(kModelName);
  if (x.dim() != std::ssize(sizes) ||
      (x.batch() != nullptr && !(port.sequence && x.is_ragged_in(port.ragged_dim()))) ||
      (is_floating_point(x.dtype()) && !is_floating_point(declared))) {
    refuse("");
  }
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (sizes[dim] && x.size(dim) != *sizes[dim]) refuse("");
  }
  const DType dtype = is_floating_point(declared) ? target_.dtype.value_or(declared) : declared;
  // A position or a time must keep its precision until it meets a weight.
  const bool holds_any =
      is_floating_point(declared) || declared == DType::int64 || declared == DType::boolean;
  const Array own = x.dtype() == dtype ? x
                    : holds_any        ? to(x, target_.widened(declared))
                                       : narrowed(x, declared, port);
  return own.visit([&](const auto& all) { return to(all, target_.device); }).value();
}

Values ImportedModel::run(const Values& given) const {
  Values inputs;
  for (const Port& port : signature_.inputs)
    inputs.push_back(checked_input(port, given[inputs.size()]));
  Values batches;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature_.inputs[i].is_mapped() && inputs[i].index() != 0) batches.push_back(inputs[i]);
  }
  if (batches.empty()) return run_one(inputs);
  const auto of_one = [&](const Values& own) {
    auto next = own.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (signature_.inputs[i].is_mapped() && inputs[i].index() != 0) inputs[i] = *next++;
    }
    return run_one(inputs);
  };
  Values outputs;
  for (detail::MappedResult& result : detail::map_sequences(batches, of_one)) {
    if (std::holds_alternative<NestedTensor>(result)) {
      fail(kModelName,
           "the output {} has two sequence dimensions; leave it out of the option outputs",
           signature_.outputs[outputs.size()].declared.name);
    }
    const auto* batch = std::get_if<JaggedTensor>(&result);
    outputs.push_back(batch != nullptr ? Value(*batch) : std::get<Tensor>(result));
  }
  return outputs;
}

Values ImportedModel::run_one(const Values& inputs) const {
  const auto length_of = [&](size_t i) {
    return std::get<Tensor>(inputs[i]).size(signature_.inputs[i].ragged_dim() - 1);
  };
  // With one symbol for both from the start, the sizes that follow from them simplify alike.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = signature_.inputs[i];
    const Checks checks(kModelName);
    if (port.ones_like && inputs[i].index() != 0 && length_of(i) != length_of(*port.ones_like)) {
      fail(kModelName, "{} must have a number for each token", port.declared.name);
    }
  }
  std::vector<Tensor> dense;
  std::optional<int64_t> usual_batch;
  for (const Port& port : signature_.inputs) {
    Value x = inputs[dense.size()];
    if (x.index() == 0) {
      x = ones({length_of(port.ones_like.value())},
               target_.widened(dtype_of_element(port.declared.type).value()), target_.device);
    }
    dense.push_back(port.batch ? unsqueeze(std::get<Tensor>(x), *port.batch) : std::get<Tensor>(x));
    if (!usual_batch) usual_batch = port.batch;
  }
  Values outputs;
  for (Tensor y : interpret(model_, constants_, target_, dense)) {
    const Port& port = signature_.outputs[outputs.size()];
    const auto is_batch = [&](std::optional<int64_t> dim) {
      return dim && *dim < y.dim() && provably_equal(y.size(*dim), 1);
    };
    // The exporter may not have named it.
    for (const std::optional<int64_t> dim : {port.batch, usual_batch, std::optional<int64_t>(0)}) {
      if (!usual_batch || !is_batch(dim)) continue;
      y = view(y, splice(y.sizes(), dim.value(), dim.value() + 1, {}));
      break;
    }
    const DType declared = dtype_of_element(port.declared.type).value_or(y.dtype());
    outputs.emplace_back(is_floating_point(y.dtype()) ? to(y, target_.dtype.value_or(declared))
                                                      : y);
  }
  return outputs;
}

bool ImportedModel::has_known_sizes() const {
  return std::ranges::all_of(signature_.inputs, [](const Port& port) {
    return std::ranges::count(expected_sizes(port), std::optional<int64_t>()) ==
           (port.is_mapped() ? 1 : 0) + (port.sequence ? 1 : 0);
  });
}

tracing::Recording ImportedModel::record_on_examples() const {
  const Ragged one = Ragged::from_lengths({kExampleSize});
  Values examples;
  for (const Port& port : signature_.inputs) {
    Shape sizes;
    for (const std::optional<int64_t>& size : expected_sizes(port))
      sizes.emplace_back(size.value_or(kExampleSize));
    if (port.is_mapped()) sizes = splice(sizes, 0, 1, Shape(port.sequence ? 0 : 1, 1));
    const Tensor x =
        shape_only(sizes, dtype_of_element(port.declared.type).value(), target_.device);
    examples.push_back(port.ones_like  ? Value()
                       : port.sequence ? Value(JaggedTensor(x, one, port.ragged_dim()))
                                       : x);
  }
  const FunctionDefinition own = definition();
  return tracing::record(BodyCall(own, examples), tracing::OnObstacle::stop);
}

}  // namespace jagged::onnx
