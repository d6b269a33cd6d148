#include "src/io/onnx/problems.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "src/io/onnx/operator.h"

namespace jagged::onnx {
namespace {

constexpr int64_t kOldestOpset = 11;
constexpr int64_t kNewestOpset = 29;

bool is_quantized(std::string_view op) {
  constexpr std::string_view kMarks[] = {"Quantize", "Dequantize", "QLinear", "Integer",
                                         "NBits",    "QAttention", "Bnb4"};
  return std::ranges::any_of(kMarks,
                             [&](std::string_view mark) { return op.find(mark) != op.npos; });
}

// As a message may show it.
std::string shown(std::string_view name) {
  const std::string quoted = io::quote(name);
  return quoted.substr(1, quoted.size() - 2) == name ? std::string(name) : quoted;
}

void check_step(const Step& step, Problems& problems) {
  if (step.op == "If") return;
  const Operator* known = find_operator(step.op);
  if (known == nullptr) return problems.add(step, "there is no such operator");
  for (const auto& [name, attribute] : step.attributes) {
    if (fmt::format(" {} ", known->attributes).find(' ' + name + ' ') == std::string::npos) {
      problems.add(step, "the attribute " + io::quote(name) + " is unknown");
    } else if (name == "to" && !dtype_of_element(attribute->integer)) {
      problems.add(step, "there is no dtype for " + element_name(attribute->integer));
    }
  }
}

}  // namespace

void Problems::add(const Step& step, const std::string& problem) {
  add(fmt::format("{}: {}", shown(step.op), problem), "node " + io::quote(step.name));
}

std::string Problems::text() const {
  constexpr size_t kMaxPlaces = 3;
  std::string lines;
  for (const auto& [problem, places] : places_) {
    const auto first = std::span(places).first(std::min(places.size(), kMaxPlaces));
    lines += fmt::format(
        "\n  {} ({}{})", problem, fmt::join(first, ", "),
        places.size() > kMaxPlaces ? fmt::format(" and {} more", places.size() - kMaxPlaces) : "");
  }
  return lines;
}

void refuse_unsupported(const io::FileAccess& access, const FlatModel& model) {
  Problems problems;
  for_each_step(model.body, [&](const Step& step) {
    if (step.opset < kOldestOpset || step.opset > kNewestOpset) {
      access.fail("it has opset {}, and this library reads {} to {}; export it with one of those",
                  step.opset, kOldestOpset, kNewestOpset);
    }
    if (is_quantized(step.op)) {
      access.fail(
          "it is quantized, as its {} node {} shows; use the model's float file, and the option "
          "weights for int8",
          shown(step.op), io::quote(step.name));
    }
    check_step(step, problems);
  });
  const auto check_type = [&](int64_t type, std::string_view what, const std::string& name) {
    if (!dtype_of_element(type)) {
      problems.add("there is no dtype for " + element_name(type),
                   fmt::format("{} {}", what, io::quote(name)));
    }
  };
  for (const ValueInfoProto& input : model.inputs) check_type(input.type, "input", input.name);
  for (const ValueInfoProto& output : model.outputs) {
    if (output.type != 0) check_type(output.type, "output", output.name);
  }
  for (const auto& [id, tensor] : model.stored) {
    // Nothing computes with a float64 but on constants, since no input or cast gives one.
    if (tensor->type != kDouble) check_type(tensor->type, "tensor", tensor->name);
  }
  if (!problems.empty()) access.fail("it needs what this library lacks:{}", problems.text());
}

}  // namespace jagged::onnx
