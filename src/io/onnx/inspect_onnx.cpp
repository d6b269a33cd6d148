#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "src/compile/passes/passes.h"
#include "src/core/tensor/shape.h"
#include "src/io/onnx/imported_model.h"
#include "src/ops/attention/options.h"
#include "src/ops/table.h"

namespace jagged {
namespace {

using tracing::Graph;
using tracing::Node;

std::string input_line(const onnx::Port& port) {
  const std::string_view kind = port.sequence ? "a JaggedTensor"
                                : port.batch  ? "a row for each sequence"
                                              : "a Tensor";
  return fmt::format("{}: {}, {}{}", port.declared.name, port.type_text(), kind,
                     port.ones_like ? "; may be left out" : "");
}

std::string output_line(const onnx::Port& port, const tracing::Variable& x, bool is_mapped) {
  std::vector<std::string> sizes;
  for (const SymInt& size : x.full_sizes()) {
    sizes.push_back(size.is_nested() ? "j" : is_mapped && sizes.empty() ? "B" : describe(size));
  }
  const std::string_view kind = x.nested_int ? "a JaggedTensor"
                                : is_mapped  ? "a row for each sequence"
                                             : "a Tensor";
  return fmt::format("{}: {}[{}], {}", port.declared.name, describe(x.dtype),
                     fmt::join(sizes, ", "), kind);
}

std::string attention_line(const Graph& graph, const Node& node) {
  const auto sizes = [&](size_t input) {
    return graph.variables[node.inputs[input].variable].sizes;
  };
  const auto options = std::span(node.inputs).last(kOptionInputs);
  std::string line = fmt::format("{} heads of {}", describe(sizes(0)[1]), describe(sizes(0)[2]));
  if (!known_equal(sizes(1)[1], sizes(0)[1]))
    line += fmt::format(" on {} KV heads", describe(sizes(1)[1]));
  if (node.call().attribute<bool>("causal")) line += ", causal";
  if (node.call().attribute<std::optional<double>>("softcap")) line += ", softcap";
  if (options[kWindowLeft].size || options[kWindowRight].size) line += ", window";
  if (!options[kRelativeBias].is_absent()) line += ", relative_bias";
  if (!options[kPairBias].is_absent()) line += ", a stored bias for each pair of tokens";
  return line;
}

// Equal lines become one, with their number and their first node.
std::vector<std::string> lines_for(const Graph& graph, const Op& op,
                                   const std::function<std::string(const Node&)>& line_of) {
  std::vector<std::pair<std::string, std::vector<const Node*>>> groups;
  for (const Node& node : graph.nodes) {
    if (node.op != &op) continue;
    const std::string line = line_of(node);
    auto group = std::ranges::find(groups, line, [](const auto& x) { return x.first; });
    if (group == groups.end()) group = groups.insert(group, {line, {}});
    group->second.push_back(&node);
  }
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const auto& [line, nodes] : groups) {
    lines.push_back(fmt::format("{} x {}; first at {}", nodes.size(), line,
                                graph.call_sites[nodes[0]->call_site].source()));
  }
  return lines;
}

std::string report_on(const onnx::ImportedModel& model) {
  Graph graph = model.record_on_examples().graph;
  optimize_without_data(graph);
  const auto& [inputs, outputs] = model.signature();
  std::string report;
  const auto add_section = [&](std::string_view title, const std::vector<std::string>& lines) {
    report += fmt::format("{}:{}\n", title, lines.empty() ? " none" : "");
    for (std::string line : lines) {
      // A file's names stay text.
      std::ranges::replace_if(
          line, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
      report += fmt::format("  {}\n", line);
    }
  };
  std::vector<std::string> lines;
  std::ranges::transform(inputs, std::back_inserter(lines), input_line);
  add_section("inputs", std::exchange(lines, {}));
  const bool is_mapped = std::ranges::any_of(inputs, &onnx::Port::is_mapped);
  for (const onnx::Port& output : outputs) {
    lines.push_back(
        output_line(output, graph.variables[graph.results[lines.size()].variable], is_mapped));
  }
  add_section("outputs", lines);
  add_section("fused attention", lines_for(graph, kAttention, [&](const Node& x) {
                return attention_line(graph, x);
              }));
  add_section("attention that is not fused", lines_for(graph, kPairwise, [](const Node& /*x*/) {
                return "a stored product of all pairs of tokens";
              }));
  add_section("loops over the sequences", lines_for(graph, kLoop, [](const Node& x) {
                return x.call().attribute<std::string>("reason");
              }));
  return report;
}

}  // namespace

std::string inspect_onnx(const std::filesystem::path& path, const OnnxOptions& options) {
  return onnx::with_model({"inspect_onnx", path}, options, report_on);
}

}  // namespace jagged
