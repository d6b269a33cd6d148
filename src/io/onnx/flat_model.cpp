#include "src/io/onnx/flat_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace jagged::onnx {
namespace {

// A graph's names, or those of one call of a function.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, ValueId> names = {};
  // Of the call, with the function's defaults.
  Attributes arguments = {};
  std::string prefix = {};
  int64_t opset = 0;
  int depth = 0;
};

// Null for a kind of constant that is not read.
std::shared_ptr<const TensorProto> constant_of(const Step& step) {
  if (step.attributes.size() != 1) return nullptr;
  const auto& [key, x] = *step.attributes.begin();
  const auto make = [](TensorProto tensor) {
    return std::make_shared<TensorProto>(std::move(tensor));
  };
  if (key == "value_int") return make({.type = kInt64, .integers = {x->integer}});
  if (key == "value_float") return make({.type = kFloat, .floats = {x->real}});
  if (key == "value_ints")
    return make({.type = kInt64, .dims = {std::ssize(x->integers)}, .integers = x->integers});
  if (key == "value_floats")
    return make({.type = kFloat, .dims = {std::ssize(x->floats)}, .floats = x->floats});
  return key == "value" ? x->tensor : nullptr;
}

void keep_needed(Block& block, std::vector<bool>& is_needed) {
  const auto need = [&](const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (id != kAbsentValue) is_needed[id] = true;
    }
  };
  need(block.results);
  std::vector<Step> kept;
  for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
    for (ValueId& id : step->outputs) id = id != kAbsentValue && is_needed[id] ? id : kAbsentValue;
    if (std::ranges::count(step->outputs, kAbsentValue) == std::ssize(step->outputs)) continue;
    need(step->inputs);
    for (Block& branch : step->branches) keep_needed(branch, is_needed);
    kept.push_back(std::move(*step));
  }
  block.steps.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

class Flattener {
 public:
  Flattener(const io::FileAccess& access, const ModelProto& model)
      : access_(access), model_(model) {
    for (const FunctionProto& function : model.functions)
      functions_[key_of(function.signature)] = &function;
  }

  FlatModel flatten(const std::vector<std::string>& wanted) && {
    const GraphProto& graph = model_.graph;
    Scope scope{.opset = model_.opset};
    std::set<std::string_view> weights;
    for (const auto& tensor : graph.initializers) weights.insert(tensor->name);
    for (const ValueInfoProto& input : graph.inputs) {
      // Old files list their weights as inputs too.
      if (weights.contains(input.name)) continue;
      define(scope, input.name, flat_.values++);
      flat_.inputs.push_back(input);
    }
    add_graph(graph, scope, flat_.body);
    flat_.outputs = wanted.empty() ? graph.outputs : chosen_outputs(wanted);
    for (const ValueInfoProto& output : flat_.outputs)
      flat_.body.results.push_back(find(scope, output.name));
    std::vector<bool> is_needed(flat_.values);
    keep_needed(flat_.body, is_needed);
    std::erase_if(flat_.stored, [&](const auto& entry) { return !is_needed[entry.first]; });
    return std::move(flat_);
  }

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;
  static FunctionKey key_of(const NodeProto& node) { return {node.domain, node.op, node.overload}; }

  std::vector<ValueInfoProto> chosen_outputs(const std::vector<std::string>& wanted) const {
    const std::vector<ValueInfoProto>& all = model_.graph.outputs;
    std::vector<ValueInfoProto> chosen;
    for (const std::string& name : wanted) {
      const auto found = std::ranges::find(all, name, &ValueInfoProto::name);
      if (found != all.end()) {
        chosen.push_back(*found);
        continue;
      }
      std::vector<std::string> names;
      names.reserve(all.size());
      for (const ValueInfoProto& output : all) names.push_back(io::quote(output.name));
      fail(access_.operation, "there is no output {}; the model has {}", io::quote(name),
           fmt::to_string(fmt::join(names, ", ")));
    }
    return chosen;
  }

  void define(Scope& scope, std::string_view name, ValueId id) const {
    if (!scope.names.emplace(name, id).second) access_.fail("it defines {} twice", io::quote(name));
  }

  ValueId find(const Scope& scope, std::string_view name, bool is_optional = false) const {
    for (const Scope* own = &scope; own != nullptr; own = own->outer) {
      const auto found = own->names.find(name);
      if (found != own->names.end() && (is_optional || found->second != kAbsentValue))
        return found->second;
    }
    if (is_optional && name.empty()) return kAbsentValue;
    access_.fail("it uses {} before it defines it", io::quote(name));
  }

  // A function's constant is one value, however often the function is called.
  ValueId store(const std::shared_ptr<const TensorProto>& tensor) {
    const auto [it, is_new] = stored_ids_.try_emplace(tensor, flat_.values);
    if (is_new) flat_.stored[flat_.values++] = tensor;
    return it->second;
  }

  void add_graph(const GraphProto& graph, Scope& scope, Block& block) {
    count(graph.initializers.size());
    for (const auto& tensor : graph.initializers) define(scope, tensor->name, store(tensor));
    for (const NodeProto& node : graph.nodes) add_node(node, scope, block);
  }

  // Functions that call each other twice would double at each level.
  void count(size_t entries) {
    entries_ += static_cast<int64_t>(entries);
    if (++nodes_ <= kMaxNodes && entries_ <= kMaxEntries) return;
    access_.fail("with its functions inlined, it is past the limit of {} nodes or {} fields",
                 kMaxNodes, kMaxEntries);
  }

  void add_node(const NodeProto& node, Scope& scope, Block& block) {
    count(node.inputs.size() + node.outputs.size() + node.attributes.size());
    const std::string_view own =
        node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
    Step step{
        .name = (scope.prefix + std::string(own.substr(0, kLongestName))).substr(0, kLongestName),
        .op = (node.domain.empty() ? node.op : node.domain + "." + node.op).substr(0, kLongestName),
        .opset = scope.opset};
    for (const std::string& name : node.inputs) step.inputs.push_back(find(scope, name, true));
    for (const auto& [key, attribute] : node.attributes) {
      const auto given = scope.arguments.find(attribute->reference);
      if (attribute->reference.empty()) {
        step.attributes.emplace(key, attribute);
      } else if (given != scope.arguments.end()) {
        step.attributes.emplace(key, given->second);
      }
    }
    const std::vector<ValueId> outputs = add_step(node, std::move(step), scope, block);
    if (outputs.size() < node.outputs.size())
      access_.fail("the node {} has too many outputs", io::quote(own));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) define(scope, node.outputs[i], outputs[i]);
    }
  }

  std::vector<ValueId> add_step(const NodeProto& node, Step step, const Scope& scope,
                                Block& block) {
    if (const auto function = functions_.find(key_of(node)); function != functions_.end()) {
      return inline_call(*function->second, step, scope, block);
    }
    if (step.op == "Identity") return step.inputs;
    const bool has_value = step.op == "Constant" || step.op == "ConstantOfShape";
    if (const auto constant = has_value ? constant_of(step) : nullptr) {
      if (step.op == "Constant") return {store(constant)};
      step.inputs.push_back(store(constant));
      step.attributes.clear();
    }
    if (step.op == "If") add_branches(step, scope);
    while (step.outputs.size() < node.outputs.size()) step.outputs.push_back(flat_.values++);
    // Their tensors point into the file.
    for (auto& [key, attribute] : step.attributes) {
      if (attribute->tensor || attribute->graph) attribute = std::make_shared<AttributeProto>();
    }
    return block.steps.emplace_back(std::move(step)).outputs;
  }

  Scope inner_scope(const Scope& scope, const Step& step) const {
    if (scope.depth == kMaxNesting) {
      access_.fail("its functions and subgraphs are past the limit of {} levels", kMaxNesting);
    }
    return {.prefix = step.name + "/", .opset = scope.opset, .depth = scope.depth + 1};
  }

  void add_branches(Step& step, const Scope& scope) {
    for (const char* key : {"then_branch", "else_branch"}) {
      const auto found = step.attributes.find(key);
      if (found == step.attributes.end() || !found->second->graph) {
        access_.fail("the If node {} has no {}", io::quote(step.name), key);
      }
      Scope own = inner_scope(scope, step);
      own.outer = &scope;
      own.arguments = scope.arguments;
      const GraphProto& graph = *found->second->graph;
      count(graph.outputs.size() + own.arguments.size());
      Block& branch = step.branches.emplace_back();
      add_graph(graph, own, branch);
      for (const ValueInfoProto& output : graph.outputs)
        branch.results.push_back(find(own, output.name));
    }
  }

  std::vector<ValueId> inline_call(const FunctionProto& function, const Step& call,
                                   const Scope& scope, Block& block) {
    const NodeProto& signature = function.signature;
    count(signature.inputs.size() + signature.outputs.size() + signature.attributes.size());
    Scope own = inner_scope(scope, call);
    own.opset = function.opset.value_or(scope.opset);
    own.arguments = call.attributes;
    own.arguments.insert(signature.attributes.begin(), signature.attributes.end());
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      define(own, signature.inputs[i], i < call.inputs.size() ? call.inputs[i] : kAbsentValue);
    }
    for (const NodeProto& node : function.nodes) add_node(node, own, block);
    std::vector<ValueId> outputs;
    outputs.reserve(signature.outputs.size());
    for (const std::string& name : signature.outputs) outputs.push_back(find(own, name, true));
    return outputs;
  }

  static constexpr size_t kLongestName = 200;

  const io::FileAccess& access_;
  const ModelProto& model_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  std::map<std::shared_ptr<const TensorProto>, ValueId> stored_ids_;
  FlatModel flat_;
  int64_t nodes_ = 0;
  int64_t entries_ = 0;
};

}  // namespace

FlatModel flatten_model(const io::FileAccess& access, const ModelProto& model,
                        const std::vector<std::string>& outputs) {
  return Flattener(access, model).flatten(outputs);
}

std::vector<int> count_uses(const FlatModel& model) {
  std::vector<int> uses(model.values);
  const auto use = [&](const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (id != kAbsentValue) ++uses[id];
    }
  };
  use(model.body.results);
  for_each_step(model.body, [&](const Step& step) {
    use(step.inputs);
    for (const Block& branch : step.branches) use(branch.results);
  });
  return uses;
}

}  // namespace jagged::onnx
