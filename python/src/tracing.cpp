// The lower half of jagged/_tracing.py and _call.py, which flatten arguments and results.

#include <jagged/detail/watch.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

// Over a jagged._call.Call. It is made with the GIL and used without.
class PythonCall final : public detail::Traceable {
 public:
  explicit PythonCall(nb::handle call) : call_(call) {
    leaves = nb::cast<Values>(call.attr("leaves"));
    structure = nb::cast<std::string>(call.attr("structure"));
    if (const nb::object asked = call.attr("differentiation"); !asked.is_none()) {
      differentiation = {nb::cast<std::vector<bool>>(asked[0]), nb::cast<bool>(asked[1])};
    }
  }

  std::vector<std::string> names() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::vector<std::string>>(call_.attr("names")());
  }
  detail::Returned call(Values symbolic) const override {
    const nb::gil_scoped_acquire gil;
    auto [results, output_tree] =
        nb::cast<std::pair<Values, nb::object>>(call_.attr("run")(symbolic));
    return {std::move(results), held_without_gil(std::move(output_tree)),
            nb::cast<size_t>(call_.attr("auxiliary"))};
  }
  std::string source() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::string>(call_.attr("source")());
  }
  bool holds(const Tensor& borrowed) const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(call_.attr("holds")(borrowed));
  }

 private:
  nb::handle call_;
};

template <class Use>
auto with_call(nb::handle call, const Use& use) {
  const PythonCall function(call);
  const ReleasedGil released;
  return use(function);
}

// Python has variables where C++ has their indices.
using ShownOperand = std::variant<std::monostate, Trace::Variable, SymInt>;
struct ShownNode : Trace::Node {
  std::vector<ShownOperand> shown_inputs;
  std::vector<Trace::Variable> shown_results;
};

ShownOperand shown(const Trace& trace, const Trace::Operand& operand) {
  if (const auto* index = std::get_if<size_t>(&operand)) return trace.variables[*index];
  const auto* size = std::get_if<SymInt>(&operand);
  return size != nullptr ? ShownOperand(*size) : ShownOperand();
}

std::vector<ShownOperand> shown(const Trace& trace, const std::vector<Trace::Operand>& operands) {
  std::vector<ShownOperand> all;
  all.reserve(operands.size());
  for (const Trace::Operand& operand : operands) all.push_back(shown(trace, operand));
  return all;
}

std::vector<ShownNode> shown_nodes(const Trace& trace) {
  std::vector<ShownNode> nodes;
  for (const Trace::Node& node : trace.nodes) {
    nodes.push_back({node, shown(trace, node.inputs), {}});
    for (const size_t index : node.results)
      nodes.back().shown_results.push_back(trace.variables[index]);
  }
  return nodes;
}

void bind_trace(nb::module_& module) {
  nb::class_<Trace> type(module, "Trace",
                         "What a function does, for all arguments that pass its guards.");
  nb::class_<Trace::Variable>(type, "Variable")
      .def_ro("name", &Trace::Variable::name)
      .def_ro("dtype", &Trace::Variable::dtype)
      .def_ro("shape", &Trace::Variable::sizes)
      .def_ro("is_constant", &Trace::Variable::is_constant)
      .def_prop_ro("device", [](const Trace::Variable& x) { return printed(x.device); })
      .def_prop_ro("kind", [](const Trace::Variable& x) {
        return std::array{"tensor", "jagged", "ragged"}[static_cast<size_t>(x.kind)];
      });
  nb::class_<ShownNode>(type, "Node")
      .def_ro("operation", &ShownNode::operation)
      .def_ro("inputs", &ShownNode::shown_inputs)
      .def_ro("attributes", &ShownNode::attributes)
      .def_ro("results", &ShownNode::shown_results)
      .def_ro("writes", &ShownNode::writes)
      .def_ro("is_accessor", &ShownNode::is_accessor)
      .def_ro("source", &ShownNode::source);
  nb::class_<Trace::Guard>(type, "Guard")
      .def_ro("condition", &Trace::Guard::condition)
      .def_ro("source", &Trace::Guard::source)
      .def_ro("depends_on_data", &Trace::Guard::depends_on_data);
  type.def_ro("guards", &Trace::guards)
      .def_prop_ro("nodes", &shown_nodes)
      .def_prop_ro("results", [](const Trace& trace) { return shown(trace, trace.results); })
      .def_prop_ro("arguments",
                   [](const Trace& trace) {
                     std::vector<std::pair<std::string, ShownOperand>> arguments;
                     arguments.reserve(trace.arguments.size());
                     for (const auto& [name, operand] : trace.arguments)
                       arguments.emplace_back(name, shown(trace, operand));
                     return arguments;
                   })
      .def("__repr__", &printed<Trace>);
  module.def("to_graphviz", &to_graphviz, "trace"_a);

  nb::class_<Examination> report(module, "Examination");
  nb::class_<Examination::Obstacle>(report, "Obstacle")
      .def_ro("problem", &Examination::Obstacle::problem)
      .def_ro("source", &Examination::Obstacle::source);
  report.def_ro("obstacles", &Examination::obstacles)
      .def_ro("trace", &Examination::trace)
      .def_ro("primitives", &Examination::primitives)
      .def_ro("flops", &Examination::flops)
      .def_ro("peak_bytes", &Examination::peak_bytes)
      .def_ro("constant_bytes", &Examination::constant_bytes)
      .def_ro("is_exact", &Examination::is_exact)
      .def_ro("loops", &Examination::loops)
      .def("__repr__", &printed<Examination>);
  module.def("_trace", [](nb::handle call) { return with_call(call, detail::trace); });
  module.def("_examine", [](nb::handle call) { return with_call(call, detail::examine); });
  module.def("is_tracing", &is_tracing);
  module.def("_is_traced_view_of", &detail::is_traced_view_of, "x"_a, "base"_a);
  module.def("_map_sequences", &detail::map_sequences, "arguments"_a, "function"_a, WithoutGil());
}

struct HeldBackwardPass {
  std::shared_ptr<const detail::BackwardPass> held;
};

void bind_cache(nb::module_& module) {
  nb::class_<HeldBackwardPass>(module, "_BackwardPass")
      .def(
          "run",
          [](const HeldBackwardPass& x, const Values& cotangents) {
            return x.held->run(cotangents);
          },
          "cotangents"_a, WithoutGil())
      .def("saved", [](const HeldBackwardPass& x) { return x.held->saved(); });
  nb::class_<GraphCapacity>(module, "GraphCapacity")
      .def(nb::init<int64_t, int64_t, std::optional<int64_t>>(), nb::kw_only(), "tokens"_a,
           "sequences"_a, "length_bound"_a = nb::none())
      .def(
          "__reduce__",
          [](const GraphCapacity& x) {
            const nb::object partial = nb::module_::import_("functools").attr("partial");
            return nb::make_tuple(
                partial(nb::type<GraphCapacity>(), "tokens"_a = x.tokens,
                        "sequences"_a = x.sequences, "length_bound"_a = x.length_bound),
                nb::tuple());
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  nb::class_<ProgramStats>(module, "ProgramStats")
      .def_ro("hits", &ProgramStats::hits)
      .def_ro("traces", &ProgramStats::traces)
      .def_ro("captures", &ProgramStats::captures)
      .def_ro("retrace_reasons", &ProgramStats::retrace_reasons);
  using detail::Frontend;
  nb::class_<Function>(module, "_Function")
      .def(
          "__init__",
          [](Function* self, int max_traces, const std::optional<GraphCapacity>& graph) {
            new (self) Function(Frontend::make({max_traces, graph}));
          },
          "max_traces"_a, "graph"_a.none())
      .def("run",
           [](const Function& function, nb::handle call) {
             detail::Returned returned =
                 with_call(call, [&](const PythonCall& x) { return Frontend::run(function, x); });
             auto* output_tree =
                 static_cast<PyObject*>(const_cast<void*>(returned.output_tree.get()));
             std::optional<HeldBackwardPass> backward_pass;
             if (returned.backward_pass) backward_pass = {std::move(returned.backward_pass)};
             return std::tuple(std::move(returned.leaves), nb::borrow(output_tree),
                               std::move(backward_pass));
           })
      .def("forget", &Frontend::forget, "reason"_a)
      .def("poll_versions", &Frontend::poll_versions)
      .def("version_sources", &version_sources)
      .def("stats", &Function::stats)
      .def("traces", &Function::traces)
      .def("inputs", &Function::inputs)
      .def("outputs", &Function::outputs)
      .def("call_by_name", &Function::call_by_name, "inputs"_a, WithoutGil())
      .def("save", &Function::save, "path"_a, WithoutGil());
  module.def("_export_call", [](nb::handle call) {
    const auto output_names = [](const void* output_tree) {
      const nb::gil_scoped_acquire gil;
      const nb::handle tree = static_cast<PyObject*>(const_cast<void*>(output_tree));
      return nb::cast<std::vector<std::string>>(tree.attr("names")());
    };
    return with_call(call,
                     [&](const PythonCall& x) { return detail::export_call(x, output_names); });
  });
  using detail::WatchedTensors;
  nb::class_<WatchedTensors>(module, "_WatchedTensors")
      .def(nb::new_(&detail::watch_for_writes), "tensors"_a)
      .def("were_written", [](const WatchedTensors& all) { return all.were_written(); })
      .def("overlap", [](const WatchedTensors& all, const Tensor& x) { return all.overlap(x); });
}

void bind_operation(nb::module_& module) {
  using Rule = std::function<std::vector<std::pair<DType, Shape>>(const Values&)>;
  using Kernel = std::optional<OperationDefinition::Kernel>;
  using Gradient = std::optional<decltype(OperationDefinition::gradient)>;
  nb::class_<Operation>(module, "_Operation")
      .def(
          "__init__",
          [](Operation* self, const std::string& name, const Rule& rule, const Kernel& cpu,
             const Kernel& cuda, const Gradient& gradient, bool batch_invariant) {
            const auto shape_rule = [rule](const Values& inputs) {
              std::vector<ResultType> types;
              for (auto& [dtype, sizes] : rule(inputs)) types.push_back({dtype, std::move(sizes)});
              return types;
            };
            new (self) Operation({name, shape_rule, cpu.value_or(nullptr), cuda.value_or(nullptr),
                                  gradient.value_or(nullptr), batch_invariant});
          },
          "name"_a, "shape_rule"_a, "cpu"_a.none(), "cuda"_a.none(), "gradient"_a.none(),
          "batch_invariant"_a)
      .def("__call__", &Operation::operator(), "inputs"_a, WithoutGil());
}

}  // namespace

void bind_tracing(nb::module_& module) {
  // Programs and tensors in a module's globals may well last until the exit.
  nb::set_leak_warnings(false);
  bind_trace(module);
  bind_cache(module);
  bind_operation(module);
  def_for_all<>(
      module, "stop_gradient", [](const auto& x) { return stop_gradient(x); },
      "x, through which no gradient flows.");
  module.def(
      "shape_only",
      [](const Shape& sizes, DType dtype, const OptionalDevice& device) {
        return shape_only(sizes, dtype, or_current(device));
      },
      "sizes"_a, "dtype"_a = DType::float32, "device"_a = nb::none(),
      "A tensor that takes no memory, for trace and examine.");
  module.def(
      "with_name", [](const TensorLike& x, const std::string& name) { return with_name(*x, name); },
      "x"_a, "name"_a, "x, which a trace that captures it prints under this name.");
}

}  // namespace jagged::python
